"""The search for a temperature, and the held-out loss that comes with it."""

import math

import pytest
import torch
from torch import nn

from jumpboard.growth import temperature
from jumpboard.growth.plumbing.losses import mean_loss
from jumpboard.growth.temperature import best_temperature, refit_temperature


@pytest.mark.parametrize("best", [0.02, 0.3, 0.9, 0.99, 1.05, 3, 60])
@pytest.mark.parametrize("right", [0.6, 0.9, 0.999])
def test_the_search_finds_the_closed_form(best, right):
    """With one margin, right a share p of the time, the logistic loss is least at T = margin / logit(p)."""
    margin = best * math.log(right / (1 - right))

    def loss_at(t):
        return math.log1p(math.exp(-margin / t)) + (1 - right) * margin / t

    assert best_temperature(loss_at) == pytest.approx(best, rel=0.01)


def test_the_search_stays_in_range_and_where_the_loss_is_finite():
    assert best_temperature(lambda t: t) == pytest.approx(0.01, rel=0.02)
    assert best_temperature(lambda t: 1 / t) == pytest.approx(100, rel=0.02)
    assert best_temperature(lambda t: t if t > 0.5 else math.nan) == pytest.approx(0.5, rel=0.02)
    assert best_temperature(lambda t: 1.0) == 1


def test_a_refit_reports_the_losses_only_if_it_read_every_example(monkeypatch):
    draw = torch.Generator().manual_seed(0)
    logits = torch.randn(300, 5, generator=draw)
    y = torch.multinomial((logits / 2).softmax(1), 1, generator=draw)[:, 0]
    batches = list(zip(logits.split(128), y.split(128), strict=True))
    found = refit_temperature(nn.Identity(), batches, None)
    assert found.loss == pytest.approx(mean_loss(nn.Identity(), batches))
    assert found.refitted_loss == pytest.approx(
        nn.functional.cross_entropy(logits / found.temperature, y).item()
    )

    monkeypatch.setattr(temperature, "STORED_LOGITS", 1)
    monkeypatch.setattr(temperature, "STORED_LABELS", 1)
    assert refit_temperature(nn.Identity(), batches, None)[1:] == (None, None)
