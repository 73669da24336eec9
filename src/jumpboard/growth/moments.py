"""Sums of per-example gradients, and a short random sketch of each example's own."""

import torch
from torch import Tensor, nn

NOISE_GROUPS = 128  # they give a curvature to about an eighth
SKETCH_WIDTH = 128
CHUNK_ENTRIES = 2**22


class GradientSums:
    """Σ g_i and Σ ‖g_i‖², exactly, for g_i = a_iᵀ b_i; and group sums of the noise ã_iᵀ b_i.

    The noise and the sketches only set error bars and a curvature, so each side wider than SKETCH_WIDTH is
    projected at random, which keeps inner products right on average.
    """

    def __init__(self, a: Tensor, b: Tensor, generator: torch.Generator) -> None:
        rows, columns = a.shape[-1], b.shape[-1]
        self.left, self.right = (_projection(side, generator) for side in (a, b))
        self.total = a.new_zeros(rows, columns)
        self.squares = a.new_zeros(())
        entries = min(rows, SKETCH_WIDTH) * min(columns, SKETCH_WIDTH)
        self.signs = _signs((entries,), generator).to(a)
        self.small_total, self.noise = a.new_zeros(entries), a.new_zeros(NOISE_GROUPS, entries)
        self.own = a.new_zeros(NOISE_GROUPS)  # each example's noise against its own gradient

    def add(
        self, a: Tensor, b: Tensor, noise: Tensor | None, groups: Tensor, start: int, width: int
    ) -> Tensor:
        """Add (examples, positions, width) factors, and return the examples' gradients, `folded`."""
        chunk, sketches = max(1, CHUNK_ENTRIES // len(self.signs)), []
        for rows in (slice(at, at + chunk) for at in range(0, len(a), chunk)):
            small_b = _projected(b[rows], self.right)
            small = _projected(a[rows], self.left).mT @ small_b
            self.small_total += small.sum(0).flatten()
            sketches.append(folded(small.flatten(1) * self.signs, width, start))
            self._add_exactly(a[rows], b[rows], small)
            if noise is not None:
                small_noise = _projected(noise[rows], self.left).mT @ small_b
                self.noise.index_add_(0, groups[rows], small_noise.flatten(1))
                self.own.index_add_(0, groups[rows], (small_noise * small).sum((1, 2)))
        return torch.cat(sketches)

    def _add_exactly(self, a: Tensor, b: Tensor, small: Tensor) -> None:
        positions, rows, columns = a.shape[1], a.shape[2], b.shape[2]
        is_sketched = small.shape[1:] != self.total.shape
        if is_sketched and positions * (rows + columns) < rows * columns:
            # ‖aᵀb‖² = ⟨aaᵀ, bbᵀ⟩, which never forms an example's gradient.
            self.total.addmm_(a.flatten(0, 1).T, b.flatten(0, 1))
            self.squares += ((a @ a.mT) * (b @ b.mT)).sum()
        else:
            gradients = a.mT @ b if is_sketched else small
            self.total += gradients.sum(0)
            self.squares += gradients.square().sum()

    def squared_total(self) -> float:
        return self.total.cpu().double().square().sum().item()

    def noise_along_total(self) -> Tensor:
        """Each noise sum's inner product with Σ g_i, without each example's own gradient.

        An example's loss bends most along that gradient, so with it the curvature would be far above what
        fresh examples meet.
        """
        return self.noise.cpu().double() @ self.small_total.cpu().double() - self.own.cpu().double()


def folded(rows: Tensor, width: int, start: int = 0) -> Tensor:
    """Wrap each row round `width` places, from `start` on, and add up.

    With random signs on the entries, that keeps inner products right on average; in a row that fits, exactly.
    """
    start %= width
    padded = nn.functional.pad(rows, (start, -(start + rows.shape[1]) % width))
    return padded.view(len(rows), padded.shape[1] // width, width).sum(1)


def _projected(side: Tensor, projection: Tensor | None) -> Tensor:
    return side if projection is None else side @ projection


def _signs(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    return torch.randint(2, shape, generator=generator, device="cpu") * 2 - 1


def _projection(side: Tensor, generator: torch.Generator) -> Tensor | None:
    if side.shape[-1] <= SKETCH_WIDTH:
        return None
    return _signs((side.shape[-1], SKETCH_WIDTH), generator).to(side) / SKETCH_WIDTH**0.5
