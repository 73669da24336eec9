"""A small language model laid out as GPT-2 is: learned positions, and a LayerNorm before each branch."""

from dataclasses import dataclass, replace

import torch.nn.functional as F
from torch import Tensor, nn

from jumpboard.lab.seeding import seeded
from jumpboard.limits import require_size

MAX_DEPTH = 1024


@dataclass(frozen=True)
class GPT:
    """`depth` blocks (`blocks.0`, `blocks.1`, ...) of `width` channels, for up to `context` tokens.

    Each attention head has `head_width` of the channels.
    """

    depth: int
    width: int
    context: int = 64
    head_width: int = 16

    def __post_init__(self) -> None:
        if not (1 <= self.depth <= MAX_DEPTH and min(self.width, self.context, self.head_width) >= 1):
            raise ValueError(f"{self} needs from 1 to {MAX_DEPTH} blocks, and sizes of at least 1.")
        if self.width % self.head_width:
            raise ValueError(f"{self} needs a width that is a multiple of {self.head_width}, that of a head.")

    def build(self, classes: int = 256, seed: int = 0) -> "Transformer":
        """It maps tokens of shape (windows, positions) to logits of shape (windows, positions, classes)."""
        require_size(str(self), self.width * (12 * self.depth * self.width + 2 * classes + self.context))
        with seeded(seed):
            return Transformer(self, classes)

    def toy(self) -> "GPT":
        return replace(self, depth=min(self.depth, 4), width=8 * min(self.width // 16 + 1, 4), head_width=8)


class TransformerBlock(nn.Module):
    """Causal attention and then an MLP, each added to the stream. `mix` and `project` end the branches."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.attend, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.expand, self.project = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, z: Tensor) -> Tensor:
        q, k, v = self.attend(self.norm1(z)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        z = z + self.mix(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return z + self.project(F.gelu(self.expand(self.norm2(z))))


class Transformer(nn.Module):
    def __init__(self, shape: GPT, classes: int) -> None:
        super().__init__()
        width = shape.width
        self.tokens, self.positions = nn.Embedding(classes, width), nn.Embedding(shape.context, width)
        for table in self.tokens, self.positions:
            nn.init.normal_(table.weight, std=0.02)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, classes)
        # Last, so that two depths with one seed share all their other initial weights.
        blocks = (TransformerBlock(width, width // shape.head_width) for _ in range(shape.depth))
        self.blocks = nn.Sequential(*blocks)

    def forward(self, tokens: Tensor) -> Tensor:
        length, context = tokens.shape[1], self.positions.num_embeddings
        if length > context:
            raise ValueError(f"The windows have {length} tokens; build the GPT with context={length}.")
        return self.head(self.norm(self.blocks(self.tokens(tokens) + self.positions.weight[:length])))
