"""Checkers for "Deeper, wider or longer?"."""

from collections.abc import Callable

import torch

from jumpboard.growth.plumbing.flops import training_flops
from jumpboard.lab.gpt import GPT
from jumpboard.teaching.checks import close, expect, expect_close


def update_flops(answer: Callable[[int, int, int, int], float]) -> None:
    for depth, width, context, windows in (1, 16, 8, 2), (3, 32, 20, 5):
        tokens = torch.zeros(windows, context, dtype=torch.long)
        counted = training_flops(GPT(depth, width, context).build(), (tokens,), {})
        result = answer(depth, width, context, windows)
        expect(not close(result, counted / 3), "That is the forward pass. The backward pass costs two more.")
        expect(not close(result, counted / 2), "Count a multiplication and an addition as two FLOPs.")
        expect(not close(result, counted - 6 * 256 * width * tokens.numel()), "The head is a product too.")
        expect_close(result, counted, "For each token, add up the blocks' weights, attention and the head.")
