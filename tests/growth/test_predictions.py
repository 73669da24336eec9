"""Which part of an output is the prediction, and whether it is what the loss expects."""

from collections import OrderedDict, namedtuple
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

import jumpboard as jb
from benchmarks.populations import draw, teacher
from jumpboard.growth.plumbing.losses import mean_loss
from jumpboard.growth.temperature import refit_temperature
from tests.growth.helpers import Net, batched, built, cross_entropy, examples

X, Y = examples(64)
DATA = batched(X, Y, 32)
Pair = namedtuple("Pair", "features logits")


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.net, self.wrap = built(Net), wrap

    def forward(self, x):
        return self.wrap(self.net(x), x)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda z, x: (z,),
        lambda z, x: {"scores": z},
        lambda z, x: OrderedDict(aux=2 * z, out=z),
        lambda z, x: Pair(x, z),
        lambda z, x: SimpleNamespace(logits=z),
        lambda z, x: (x[:, :, None], z.sum(), z),
        lambda z, x: z.log_softmax(1),
    ],
)
@pytest.mark.parametrize("loss_fn", [None, nn.CrossEntropyLoss(reduction="none")])
def test_a_clear_prediction_is_found(wrap, loss_fn):
    expected = cross_entropy(built(Net)(X), Y).mean().item()
    assert jb.probe(Wrapped(wrap), DATA, loss_fn=loss_fn).loss == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda z, x: (x, z), "Which are its logits"),
        (lambda z, x: {"a": z, "b": 2 * z}, "Which are its logits"),
        (lambda z, x: z.softmax(1), "probabilities"),
        (lambda z, x: (8 * z).sigmoid(), "probabilities"),
    ],
)
@pytest.mark.parametrize("loss_fn", [None, nn.CrossEntropyLoss(reduction="none")])
def test_an_unclear_one_is_refused(wrap, message, loss_fn):
    with pytest.raises(ValueError, match=message):
        mean_loss(Wrapped(wrap), DATA, loss_fn)


def test_the_users_loss_shows_which_tensor_is_meant():
    model, plain = Wrapped(lambda z, x: {"features": x, "scores": [5 * z]}), Wrapped(lambda z, x: 5 * z)

    def loss_fn(output, y):
        return cross_entropy(output["scores"][0], y)

    assert refit_temperature(model, DATA, loss_fn).temperature == pytest.approx(
        refit_temperature(plain, DATA, None).temperature, 1e-2
    )
    assert (
        jb.certify(model, model, DATA, loss_fn=loss_fn).old_accuracy
        == jb.certify(plain, plain, DATA).old_accuracy
    )


def test_no_batch_of_one_is_made_from_larger_ones():
    model, data = Wrapped(lambda z, x: z.squeeze()), batched(*examples(200), 4)
    assert mean_loss(jb.jump(model, "net.blocks.0", data, direction="newton"), data) < mean_loss(model, data)


class Masked(nn.Conv2d):
    """It sees the pixels before its own, row by row."""

    def forward(self, x):
        mask = (torch.arange(9) < 4).view(3, 3)
        return functional.conv2d(x, self.weight * mask, self.bias, padding=1)


@pytest.mark.parametrize(
    ("first", "shape", "options", "is_causal"),
    [
        (lambda: Masked(1, 8, 3), (1, 6, 6), {}, True),
        (lambda: nn.Conv2d(1, 8, 3, padding=1), (1, 6, 6), {}, False),
        (lambda: nn.Sequential(nn.ZeroPad1d((2, 0)), nn.Conv1d(1, 8, 3)), (1, 9), {"kernel": 3}, True),
        (lambda: nn.Conv1d(1, 8, 3, padding=1), (1, 9), {"kernel": 3}, False),
    ],
)
def test_a_block_looks_at_its_neighbours_unless_the_model_is_causal(first, shape, options, is_causal):
    last = nn.Conv2d if len(shape) == 3 else nn.Conv1d
    model, (x, _) = built(lambda: nn.Sequential(first(), nn.Tanh(), last(8, 2, 1))), examples(16, shape)
    y = (x[:, 0] > 0).long()
    grown = jb.jump(model, "1", [(x, y)], block=lambda layout: jb.growth.residual_block(layout, **options))
    optimiser = torch.optim.AdamW(grown.parameters(), 0.01)
    functional.cross_entropy(grown(x), y).backward()
    optimiser.step()
    before, after = (
        torch.autograd.functional.jacobian(each, x[:1]).abs().sum(1).bool().sum() for each in (model, grown)
    )
    assert (after == before) == is_causal


def test_a_model_that_masks_its_channels_gets_no_generic_block():
    model = built(lambda: nn.Sequential(nn.Linear(5, 5), nn.Tanh(), nn.Linear(5, 5)))
    jb.grow(model, "1", [X])
    model[0].weight.data.tril_(-1)
    model[2].weight.data.tril_()
    with pytest.raises(ValueError, match="see its target"):
        jb.grow(model, "1", [X])


def test_the_newton_jump_seldom_moves_an_optimal_model():
    jumps = (
        jb.jump(teacher(), "1", [draw("independent", 900, seed)], direction="newton") for seed in range(25)
    )
    assert sum(bool(jumped[1].grown0.project.weight.any()) for jumped in jumps) <= 3
