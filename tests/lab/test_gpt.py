import pytest
import torch

import jumpboard as jb
from jumpboard import lab
from jumpboard.lab.gpt import GPT
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.text import TextData, token_loss
from jumpboard.lab.workspace import Workspace
from tests.simulated_cuda import simulated_cuda

DATA = TextData().toy()
RECIPE = Recipe(steps=12, batch_size=16, optimiser="adam", learning_rate=0.02)


def test_a_position_sees_no_later_token():
    model, tokens = GPT(2, 32).build(), DATA.load().test.x[:4]
    changed = torch.cat([tokens[:, :9], tokens[:, 9:] + 1], 1)
    moved = (model(tokens) - model(changed)).abs().amax((0, 2))
    assert moved[:9].max() == 0 and moved[9:].min() > 0


def test_probe_and_deepen_take_its_blocks():
    model, held_out = GPT(2, 16).build(), DATA.load().held_out
    assert list(jb.probe(model, held_out.batches()).table.index) == ["blocks.0", "blocks.1"]
    deeper = GPT(5, 16).build(seed=1)
    deeper.load_state_dict(jb.deepen(model, held_out.batches(), 3).state_dict())
    torch.testing.assert_close(deeper(held_out.x), model(held_out.x))


@pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")
@pytest.mark.filterwarnings("error:The model or its loss waits")
def test_it_learns_alike_step_by_step_and_as_a_cuda_graph(monkeypatch):
    def losses(device):
        with Workspace(device).activated():
            return lab.train(GPT(1, 16).build(), DATA.load().train, RECIPE, loss_fn=token_loss).losses

    plain = losses(torch.device("cpu"))
    assert plain[-1] < plain[0] - 1
    with simulated_cuda(monkeypatch) as device:
        torch.testing.assert_close(losses(device), plain)


def test_shapes_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="multiple of 16"):
        GPT(1, 40)
    with pytest.raises(ValueError, match="context=16"):
        GPT(1, 16, context=8).build()(DATA.load().test.x)
