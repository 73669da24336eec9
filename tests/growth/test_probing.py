import gc
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from torch import nn

import jumpboard as jb
from jumpboard.growth import Block, bias_block, residual_block
from jumpboard.growth.plumbing.losses import mean_loss
from tests.growth.helpers import Net, batched, built, cross_entropy, examples, signal_by_autograd


def mean_of_tokens(z):
    return z.mean(1)


@pytest.mark.parametrize(
    ("width", "tokens"), [(8, None), (8, 6), (140, None), (140, 3), (130, 70)], ids=str
)  # each way of summing: whole, by Gram matrices, and sketched
def test_signal_is_the_mean_inner_product_of_the_grown_blocks_gradients(width, tokens):
    model = built(Net, width, 1, pool=tokens and mean_of_tokens).double()
    x, y = examples(10, (tokens, 5) if tokens else (5,), torch.float64)
    table = jb.probe(model, batched(x, y, 4), seed=3).table
    assert table.signal["blocks.0"] == pytest.approx(
        signal_by_autograd(model, "blocks.0", x, y, seed=3), 1e-9
    )


@pytest.mark.parametrize(
    "block",
    [bias_block, partial(residual_block, hidden=3), lambda layout: Block(layout, nn.Tanh(), layout.channels)],
)
def test_other_families(block):
    model, (x, y) = built(Net), examples(16)
    table = jb.probe(model, [(x, y)], block=block).table
    assert table.signal["blocks.1"] == pytest.approx(
        signal_by_autograd(model, "blocks.1", x, y, block=block), 1e-3
    )


def test_controls_match_closed_forms_at_the_last_site():
    model, (x, y) = built(Net).double(), examples(dtype=torch.float64)
    u = (model(x).softmax(1) - torch.eye(3)[y]) @ model.head.weight
    row = jb.probe(model, batched(x, y)).table.loc["blocks.1"]
    bias = jb.probe(model, batched(x, y), block=bias_block).table.loc["blocks.1"]
    assert row.raw_norm == pytest.approx(u.norm(dim=1).mean().item())
    assert row.bias_signal == pytest.approx(bias.signal)
    assert bias.plug_in == pytest.approx(u.mean(0).square().sum().item())


@settings(max_examples=6)
@given(st.integers(1, 60))
def test_batch_size_changes_nothing(size):
    model, (x, y) = built(Net).double(), examples(24)
    expected = jb.probe(model, [(x, y)], loss_fn=cross_entropy).table
    np.testing.assert_allclose(
        jb.probe(model, batched(x, y, size), loss_fn=cross_entropy).table, expected, 1e-7
    )


def test_examples_sorted_by_class():
    model, (x, y) = built(Net), examples(300)
    order = y.argsort()
    mixed, ordered = (jb.probe(model, batched(x[rows], y[rows], 100)) for rows in (slice(None), order))
    assert ordered.best == mixed.best is not None
    np.testing.assert_allclose(ordered.table.signal, mixed.table.signal, 1e-4)


def test_a_site_gets_the_same_block_whichever_others_are_probed_and_another_for_another_seed():
    model, data = built(Net), batched(*examples())
    signal = jb.probe(model, data).table.signal["blocks.1"]
    assert jb.probe(model, data, sites="blocks.1").table.signal.item() == pytest.approx(signal)
    assert jb.probe(model, data, sites=["blocks.1"], seed=1).table.signal.item() != pytest.approx(signal)


def test_generators_and_arrays_work_and_a_spent_generator_is_refused():
    model, data = built(Net), batched(*examples())
    once = ((x.double().numpy(), y.numpy()) for x, y in data)
    np.testing.assert_allclose(jb.probe(model, once).table, jb.probe(model, data).table)
    with pytest.raises(ValueError, match="generator"):
        jb.probe(model, once)


def test_the_sketches_are_folded_to_fit_their_room(monkeypatch):
    monkeypatch.setattr("jumpboard.growth.probing.SKETCHED_NUMBERS", 2**16)
    held = []

    def stream():
        for index in range(30):
            if index in (3, 29):
                held.append(sum(x.nbytes for x in gc.get_objects() if type(x) is torch.Tensor))
            yield x[16 * index :][:16], y[16 * index :][:16]

    model, (x, y) = built(Net, width=32), examples(480)
    report = jb.probe(model, stream())
    assert held[1] - held[0] <= 4 * 2**16
    monkeypatch.undo()
    roomy = jb.probe(model, [(x, y)])
    assert report.best == roomy.best is not None
    np.testing.assert_allclose(report.table.signal, roomy.table.signal, 1e-4)


@pytest.mark.parametrize("scale", [1, 1000])
def test_gain_is_near_what_a_jump_gains_on_squared_error(scale):
    model, (x, _) = built(Net), examples(2000)
    noise = torch.randn(2000, 3, generator=torch.Generator().manual_seed(2))
    data = batched(x, model(x).detach() + noise + x[:, :3], 1000)

    def squared(output, y):
        return scale * (output - y).square().sum(1)

    report = jb.probe(model, data, loss_fn=squared)
    gained = report.loss - mean_loss(jb.jump(model, report.best, data, loss_fn=squared), data, squared)
    assert 0.5 < report.table.gain[report.best] / gained < 2


def test_a_zero_head_shows_no_signal():
    model = built(Net)
    nn.init.zeros_(model.head.weight)
    report = jb.probe(model, batched(*examples()))
    assert report.best is None
    assert (report.table[["signal", "low", "high"]] == 0).all(axis=None)
    assert "Do not grow" in repr(report)


def test_report_keeps_site_names_as_text():
    model, name = built(Net, depth=1), "<b>$\\x$"
    model = nn.Sequential(model.embed)
    model.add_module(name, built(Net).blocks[0])
    model.add_module("head", nn.Linear(8, 3))
    report = jb.probe(model, batched(*examples(200), 200))
    assert report.best == name
    assert "<b>" not in report._repr_html_()
    ax = report.plot()
    ax.figure.canvas.draw()
    assert [label.get_text() for label in ax.get_yticklabels()] == [name]
    plt.close(ax.figure)


X, Y = examples(16)


@pytest.mark.parametrize(
    ("batches", "options", "message"),
    [
        ([], {}, "no examples"),
        ([(X[:0], Y[:0])], {}, "no examples"),
        ([(X[:3], Y[:3])], {}, "Too few examples"),
        ([(X, Y * 0 - 100)], {}, "every label"),
        ([(X, Y), (X * torch.nan, Y)], {}, "NaN"),
        ((X, Y), {}, "single batch in a list"),
        ({"x": X, "labels": Y}, {}, "single batch in a list"),
        ([{"x": X}], {}, "no labels"),
        (torch.utils.data.TensorDataset(X, Y), {}, "DataLoader"),
        ([(X[:, :4], Y)], {}, "fails on a batch"),
        ([(X, Y + 1)], {}, "3 classes"),
        ([(X, X[:, :3])], {}, "loss_fn"),
        ([(X, Y)], {"loss_fn": nn.CrossEntropyLoss()}, 'reduction="none"'),
        ([(X, Y)], {"loss_fn": lambda output, y: (output.argmax(1) != y).float()}, "not differentiable"),
        ([(X, Y)], {"loss_fn": lambda output, y: (output[:, 0] * 0).sqrt()}, "gradient at site"),
        ([(X, Y)], {"sites": ["block.1"]}, r"nearest names are \['blocks.1'"),
        ([(X, Y)], {"sites": []}, "empty"),
        ([(X, Y)], {"sites": ["blocks"]}, "never called"),
        ([(X, Y)], {"seed": 0.5}, "integer"),
        ([(X, Y)], {"block": "bias"}, "bias_block"),
        ([(X, Y)], {"block": lambda layout: nn.Identity()}, "returned a Identity"),
        ([(X, Y)], {"block": lambda layout: Block(layout, nn.Tanh(), 3)}, "features have shape"),
        ([(X, Y)], {"block": partial(residual_block, kernel=3)}, "kernel"),
    ],
)
def test_refusals_name_the_cause_and_leave_the_model_alone(batches, options, message):
    model = built(Net)
    with pytest.raises(ValueError, match=message):
        jb.probe(model, batches, **options)
    assert all(module.training and not module._forward_hooks for module in model.modules())
    assert all(parameter.requires_grad for parameter in model.parameters())
