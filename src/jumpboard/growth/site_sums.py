"""All that `probe` gathers at one site, and the row of its table that comes of that."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from jumpboard.growth import inference
from jumpboard.growth.candidates import Candidate, by_position, derived_seed, gradient_factors
from jumpboard.growth.dependence import group_sums
from jumpboard.growth.moments import GradientSums, folded
from jumpboard.growth.plumbing.losses import at_least_float32
from jumpboard.growth.plumbing.sweep import SiteCall

WIDEST, NARROWEST = 2048, 32  # a sketch of one example's gradient


class SiteSums:
    """The sketches are folded in half whenever they hold more than `room` numbers."""

    def __init__(self, candidate: Candidate, seed: int, room: int) -> None:
        self.candidate, self.room, self.width, self.count = candidate, room, WIDEST, 0
        self.generator = torch.Generator().manual_seed(derived_seed(seed, "sketch"))
        self.parameters: list[GradientSums] = []
        self.sketches: list[Tensor] = []
        self.controls: Any = 0  # Σ‖u‖, then Σ‖s‖² and Σs for the gradient s of a bias

    @torch.no_grad()
    def add(
        self, called: SiteCall, u: Tensor, noise: Tensor | None, groups: Tensor, labelled: Tensor
    ) -> None:
        layout = self.candidate.layout
        with torch.autocast(u.device.type, enabled=False):
            factors = gradient_factors(self.candidate, called, u, noise, len(groups))
            if not self.parameters:
                self.parameters = [GradientSums(a, b, self.generator) for a, b, _ in factors]
                self.width = min(WIDEST, 1 << (self._starts[-1] - 1).bit_length())
            parts = [
                sums.add(a, b, a_noise, groups.to(a.device), start, self.width)
                for sums, (a, b, a_noise), start in zip(self.parameters, factors, self._starts, strict=False)
            ]
            u = at_least_float32(by_position(u.movedim(layout.channel_axis, -1), layout))
            shift, norms = u.sum(1), torch.linalg.vector_norm(u, dim=(1, 2))
            self.controls += torch.cat([torch.stack([norms.sum(), shift.square().sum()]), shift.sum(0)])
        self.sketches.append(torch.stack(parts).sum(0).cpu()[labelled])
        self._make_room()

    def add_unreached(self, count: int) -> None:
        """Examples of a batch that went round the site, and so have no gradient there."""
        self.sketches.append(torch.zeros(count, 1))
        self._make_room()

    @property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(len(sums.signs) for sums in self.parameters)]).tolist()

    def _make_room(self) -> None:
        self.count += len(self.sketches[-1])
        while self.count * self.width > self.room and self.width > NARROWEST:
            self.width //= 2
            self.sketches = [folded(rows, self.width) for rows in self.sketches]

    def rows(self, width: int = WIDEST) -> np.ndarray:
        """Each example's sketch, in at most `width` numbers."""
        if not self.parameters:
            raise ValueError(
                f"The loss does not depend on site {self.candidate.site!r}. Name others with sites=[...]."
            )
        rows = torch.cat([folded(part, min(width, self.width)) for part in self.sketches]).double().numpy()
        if not np.isfinite(rows).all():
            raise ValueError(
                f"The gradient at site {self.candidate.site!r} is NaN or infinite although the loss is "
                "finite. Look for a root or a logarithm at zero; in float16, try bfloat16 or float32."
            )
        return rows

    def summary(
        self, groups: np.ndarray, hands: np.ndarray, dispersion: float
    ) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
        """The row with ĜᵀFĜ, and the Gram matrices of the sums over `hands`: measured, and under the null."""
        rows, count, sizes = self.rows(), len(groups), np.bincount(groups).astype(float)
        squared_total = sum(sums.squared_total() for sums in self.parameters)
        own = sum(sums.squares.item() for sums in self.parameters)
        pairs, inflation = count**2 - (sizes**2).sum(), 1.0
        if len(sizes) < count:  # pairs within a group agree by shared luck, so they are no evidence
            grouped, mean = group_sums(rows, groups), rows.mean(0)
            own += (grouped**2).sum() - (rows**2).sum()
            inflation = max(
                1.0, ((grouped - np.outer(sizes, mean)) ** 2).sum() / (((rows - mean) ** 2).sum() or 1)
            )
        signal = (squared_total - own) / pairs
        dealt = group_sums(rows, hands, inference.HANDS)
        gram = dealt @ dealt.T
        noise = inference.estimate_noise(gram, np.bincount(hands, minlength=inference.HANDS))
        low, high = inference.interval(signal, noise)
        null = sum(
            folded(sums.noise * sums.signs, self.width, start).cpu().double().numpy()
            for sums, start in zip(self.parameters, self._starts, strict=False)
        )
        along = sum(sums.noise_along_total().numpy() for sums in self.parameters)
        controls = self.controls.cpu().double().numpy()
        row = {
            "signal": signal,
            "low": low,
            "high": high,
            "bias_signal": (controls[2:] @ controls[2:] - inflation * controls[1])
            / (count * (count - min(inflation, count / 2))),
            "plug_in": squared_total / count**2,
            "raw_norm": controls[0] / count,
            "curvature": np.sum(along * along) / (count * (count - 1) ** 2),
        }
        return row, gram, dispersion * inflation * np.inner(null, null)
