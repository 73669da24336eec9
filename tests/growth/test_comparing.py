import pytest
import torch
from matplotlib import pyplot as plt
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import jumpboard as jb
from jumpboard.growth.plumbing import flops
from jumpboard.growth.plumbing.losses import mean_loss
from jumpboard.lab.examples import Examples
from tests.growth.helpers import built

X = torch.randn(1800, 2, generator=torch.Generator().manual_seed(0))
PARTS = Examples(X, (X.prod(1) > 0).long()).split(600, 600)
DATA = [part.batches(100) for part in PARTS]


def mlp(width, activation=nn.ReLU):
    return nn.Sequential(nn.Linear(2, width), activation(), nn.Linear(width, 2))


CANDIDATES = {
    "linear": built(mlp, 8, nn.Identity),
    "$narrow": lambda seed: mlp(8),
    "wide": lambda seed: mlp(16),
}


def once_through(model, batches, seed):
    optimiser = torch.optim.Adam(model.parameters(), 0.03)
    for x, y in batches:
        optimiser.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        optimiser.step()


@pytest.mark.parametrize(
    ("fit", "train"),
    [
        (once_through, DATA[0]),
        (None, DATA[0]),
        (once_through, DataLoader(TensorDataset(PARTS[0].x, PARTS[0].y), 100, True)),
    ],
    ids=["list", "default fit", "loader"],
)
def test_equal_compute_and_a_clear_winner(fit, train, capsys):
    state = torch.get_rng_state()
    result = jb.compare(CANDIDATES, train, *DATA[1:], updates=120, fit=fit)
    assert torch.equal(state, torch.get_rng_state())
    # Forward and the weights' gradient in both layers, and the input's gradient in the second: 5 products.
    assert result.table.flops.tolist() == [120 * 5 * 2 * 100 * 2 * 8] * 3
    assert result.table.updates.tolist() == [120, 120, 60]
    assert result.table.gain.tolist() == pytest.approx(
        (result.table.loss["linear"] - result.table.loss).tolist()
    )
    assert result.best == result.runs.groupby("arm").held_out_loss.mean().idxmin() != "linear"
    assert capsys.readouterr().out.startswith(f"Choose {result.best!r}")
    assert mean_loss(result.model, DATA[2]) in [
        pytest.approx(x) for x in result.runs.loss[result.runs.arm == result.best]
    ]
    assert not result.model._forward_pre_hooks
    curve = result.curves.query("arm == 'wide' and seed == 0")
    assert (
        curve.flops.is_monotonic_increasing and len(curve) == 9 and curve.loss.iloc[-1] < curve.loss.iloc[0]
    )
    result.plot().figure.canvas.draw()
    plt.close("all")


def test_among_equals_the_first_stands_and_more_candidates_widen_the_intervals():
    equals = {
        name: lambda seed, name=name: (torch.manual_seed(10 * seed + name), mlp(8))[1] for name in range(4)
    }
    few, many = (
        jb.compare(dict(list(equals.items())[:count]), *DATA, updates=30, fit=once_through)
        for count in (2, 4)
    )
    assert many.best == 0 and many.advice.startswith("Stay with 0")
    assert few.table.gain[1] == many.table.gain[1] and many.table.low[1] < few.table.low[1]


def ruin(model, batches, seed):
    once_through(model, batches, seed)
    model[0].weight.data.normal_()


def sidestep(model, batches, seed):
    once_through(nn.Sequential(*model), batches, seed)


@pytest.mark.parametrize(
    ("fit", "words"),
    [
        (
            lambda model, _, seed: once_through(model, DATA[0] * 10, seed),
            "unequal shares: 'wide' spent 2.00 times",
        ),
        (lambda model, batches, _: [model(x) for x, _ in batches] and None, "changed no weight"),
        (sidestep, "compute is unknown"),
        (ruin, "harmed every candidate"),
    ],
)
def test_no_verdict_on_a_faulty_fit(fit, words):
    once_through(good := built(mlp, 8), DATA[0] * 20, 0)
    result = jb.compare({"old": good, "wide": built(mlp, 16)}, *DATA, updates=60, fit=fit, seeds=2)
    assert result.best == "old" and words in result.advice


def test_each_shape_is_counted_once(monkeypatch):
    counted, count = [], flops.training_flops
    monkeypatch.setattr(flops, "training_flops", lambda *call: counted.append(1) or count(*call))
    jb.compare(CANDIDATES, PARTS[0].batches(256), *DATA[1:], updates=12, fit=once_through, seeds=2)
    assert len(counted) == 2 * len(CANDIDATES)


class Attention(nn.Module):
    def __init__(self, fused):
        super().__init__()
        self.project, self.fused = nn.Linear(8, 24), fused

    def forward(self, x):
        q, k, v = self.project(x).chunk(3, -1)
        return functional.scaled_dot_product_attention(q, k, v) if self.fused else (q @ k.mT).softmax(-1) @ v


def test_fused_layers_cost_what_their_plain_forms_do():
    fused, plain = (
        flops.training_flops(Attention(on), (torch.ones(2, 3, 50, 8),), {}) for on in (True, False)
    )
    assert fused == plain > 3 * 2 * 2 * 6 * 50 * 50 * 8
    forward = 2 * 10 * 3 * 4 * 16 * (8 + 16)
    assert 2 * forward < flops.training_flops(nn.LSTM(8, 16), (torch.ones(10, 3, 8),), {}) <= 3 * forward


def test_with_the_hugging_face_trainer(tmp_path):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    sizes = {"vocab_size": 30, "n_positions": 12, "n_embd": 16, "n_layer": 1, "n_head": 2}
    model = built(transformers.GPT2LMHeadModel, transformers.GPT2Config(**sizes))
    ids = torch.randint(3, (480, 12), generator=torch.Generator().manual_seed(0)).cumsum(1)
    batches = [{"input_ids": part, "labels": part} for part in ids.split(16)]

    def fit(model, batches, seed):
        arguments = transformers.TrainingArguments(
            tmp_path, max_steps=len(batches), per_device_train_batch_size=1, learning_rate=0.01, seed=seed,
            save_strategy="no", remove_unused_columns=False, use_cpu=True, disable_tqdm=True,
        )  # fmt: skip
        transformers.Trainer(
            model, arguments, data_collator=lambda items: items[0], train_dataset=batches
        ).train()

    candidates = {"train on": model, "deeper": lambda seed: jb.deepen(model, batches, seed=seed)}
    result = jb.compare(candidates, batches[:20], batches[20:25], batches[25:], updates=20, fit=fit, seeds=2)
    assert not result.obstacle and result.table.updates["deeper"] < 12
    assert result.table.flops["deeper"] == pytest.approx(result.table.flops["train on"], 0.05)
    assert result.table.loss.max() < mean_loss(model, batches[25:]) - 0.2


def test_a_failure_keeps_the_finished_runs():
    def fit(model, batches, seed):
        once_through(model, batches, 1 // (2 - seed))

    with pytest.raises(ZeroDivisionError) as caught:
        jb.compare(CANDIDATES, *DATA, updates=6, fit=fit)
    assert len(caught.value.outcome.runs) == 6 and caught.value.outcome.advice


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"candidates": [mlp(2), mlp(3)]}, "dict of 2 to"),
        ({"candidates": {"a": mlp(2)}}, "dict of 2 to"),
        ({"candidates": {"a": mlp(2), "b": lambda seed: None}}, "'b' gives a NoneType"),
        ({"candidates": {"a": mlp(2), "b": nn.Linear(3, 2)}}, "candidate 'b'.*shapes"),
        ({"candidates": {"a": mlp(2), "b": mlp(2).requires_grad_(False)}}, "'b' is frozen"),
        ({"candidates": {"a": mlp(2), "b": mlp(200)}}, "'b' would get 0 updates"),
        ({"updates": 0}, "updates must"),
        ({"seeds": 1}, "2 to 100"),
        ({"test": list(DATA[0])}, "overlap"),
    ],
)
def test_bad_input_is_refused_before_any_training(change, message):
    usual = dict(zip(("train", "held_out", "test"), DATA, strict=True)) | {
        "candidates": CANDIDATES,
        "updates": 4,
    }
    with pytest.raises(ValueError, match=message):
        jb.compare(**usual | change, fit=lambda *_: pytest.fail("it trained"))
