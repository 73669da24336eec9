import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from jumpboard.lab.examples import Examples
from jumpboard.lab.loop import Job, Loop
from jumpboard.lab.losses import brier, cross_entropy
from jumpboard.lab.mlp import MLP
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.trainer import run_job, train
from jumpboard.lab.tuning import Tuning, default_tuning
from jumpboard.lab.workspace import OutOfTime, Workspace

CPU = torch.device("cpu")
VECTORS = Teacher().sample(96)
SHORT = Recipe(steps=7, batch_size=32)


def mlp(seed=0):
    return MLP(8, 8, 1).build(3, seed)


def images(count=12):
    pixels = torch.randn(count, 8, 8, 3, generator=torch.Generator().manual_seed(0))
    return Examples(pixels.permute(0, 3, 1, 2), torch.arange(count) % 3)


def assert_same_weights(one, other, **tolerance):
    torch.testing.assert_close(one.state_dict(), other.state_dict(), **(tolerance or {"rtol": 0, "atol": 0}))


@pytest.mark.parametrize(("optimiser", "clip"), [("sgd", None), ("adam", None), ("sgd", 0.1)])
def test_training_matches_a_textbook_loop(optimiser, clip):
    model, examples = ResNet(8, 2).build(3).double(), images().to(torch.float64)
    recipe = Recipe(steps=5, optimiser=optimiser, learning_rate=0.05, weight_decay=0.1, clip=clip)
    result = train(model, examples, recipe)

    if optimiser == "sgd":
        textbook = torch.optim.SGD(model.parameters(), momentum=0.9, nesterov=True, weight_decay=0.1)
    else:
        textbook = torch.optim.AdamW(model.parameters(), weight_decay=0.1)
    losses = []
    for share_of_peak in (0.5, 0.875, 0.625, 0.375, 0.125):
        textbook.param_groups[0]["lr"] = 0.05 * share_of_peak
        textbook.zero_grad()
        loss = F.cross_entropy(model(examples.x.contiguous()), examples.y)
        loss.backward()
        if clip:
            nn.utils.clip_grad_norm_(model.parameters(), clip)
        textbook.step()
        losses.append(loss.item())
    assert result.losses.tolist() == pytest.approx(losses, rel=1e-5)
    assert_same_weights(result.model, model, rtol=1e-5, atol=1e-6)
    assert all(parameter.is_contiguous() for parameter in result.model.parameters())


def test_a_student_approaches_the_bayes_risk():
    teacher = Teacher(depth=0).finite(64)
    result = train(mlp(), teacher.sample(4000), Recipe(epochs=4), loss_fn=cross_entropy)
    assert 0 < teacher.risk(result.model) - teacher.bayes_risk() < 0.05


def test_an_epoch_shows_each_example_once_in_a_fresh_order():
    seen, epochs = [], []

    def spy(output, targets):
        seen.extend(targets.tolist())
        return output.square().sum(dim=1)

    numbered = Examples(VECTORS.x, torch.arange(96))
    recipe = Recipe(epochs=2, batch_size=32)
    train(
        mlp(),
        numbered,
        recipe,
        loss_fn=spy,
        after_epoch=lambda model, done: epochs.append((done, model.training)),
    )
    assert sorted(seen[:96]) == sorted(seen[96:]) == list(range(96))
    assert seen[:96] != seen[96:]
    assert epochs == [(1, False), (2, False)]


def test_the_seed_fixes_the_result_and_nothing_else_changes():
    model = nn.Sequential(mlp(), nn.Dropout(0.5))
    before, state = copy.deepcopy(model), torch.get_rng_state()
    with torch.no_grad():
        first, again, other = (train(model, VECTORS, SHORT, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(first.losses, again.losses)
    assert not torch.equal(first.losses, other.losses)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_weights(model, before)
    assert model.training and not first.model.training


def test_frozen_layers_keep_their_weights_and_statistics():
    model = ResNet(8, 2).build(3).requires_grad_(False)
    model.blocks[2].requires_grad_(True)
    after = train(model, images(), Recipe(steps=2, weight_decay=0.1)).model.state_dict()
    changed = {name for name, value in model.state_dict().items() if not torch.equal(value, after[name])}
    assert changed == {name for name in after if name.startswith("blocks.2.")}


def test_a_model_that_calls_view_trains_on_ordinary_images():
    class Flattening(nn.Conv2d):
        def forward(self, x):
            return super().forward(x).view(len(x), -1)

    examples = Examples(images().x.contiguous(), images().y)
    assert len(train(Flattening(3, 2, 3), examples, Recipe(steps=2, augment=True)).losses) == 2


@pytest.mark.parametrize("steps", [1, 50])
def test_divergence_is_a_result(steps):
    result = train(mlp(), VECTORS, Recipe(steps=steps, learning_rate=1e30, weight_decay=1e30), loss_fn=brier)
    assert result.diverged
    assert len(result.losses) == 1 and result.losses.isfinite().all()


def test_no_steps_give_the_same_model():
    result = train(mlp(), VECTORS, Recipe(steps=0))
    assert not result.diverged and len(result.losses) == 0
    assert_same_weights(result.model, mlp())


def test_training_stops_at_the_deadline(monkeypatch):
    clock = iter(range(100))
    monkeypatch.setattr("jumpboard.lab.workspace.time", type("Clock", (), {"time": lambda: next(clock)}))
    with pytest.raises(OutOfTime):
        train(mlp(), VECTORS, Recipe(steps=10**6), workspace=Workspace(CPU, deadline=3))


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: train(mlp(), VECTORS[:0], SHORT), "no examples"),
        (lambda: train(mlp().requires_grad_(False), VECTORS, SHORT), "no trainable"),
        (lambda: train(mlp(), VECTORS, replace(SHORT, augment=True)), "needs images"),
        (lambda: Recipe(), "either"),
        (lambda: Recipe(epochs=1, steps=1), "either"),
        (lambda: Recipe(epochs=float("nan")), "epochs"),
        (lambda: Recipe(steps=1, batch_size=0), "batch size"),
        (lambda: Recipe(steps=1, optimiser="lion"), "sgd, adam"),
    ],
)
def test_bad_input_names_its_cause(attempt, cause):
    with pytest.raises(ValueError, match=cause):
        attempt()


@pytest.mark.parametrize("optimiser", ["sgd", "adam"])
def test_a_rehearsal_leaves_no_trace_and_moves_no_tensor(optimiser):
    """A CUDA graph is recorded after a rehearsal, and holds on to addresses."""
    job = Job(
        ResNet(8, 2).build(3), images(), Recipe(steps=2, batch_size=6, optimiser=optimiser, augment=True)
    )
    plain, rehearsed = Loop(job, CPU), Loop(job, CPU)
    rehearsed.rehearse(3)

    def addresses():
        tensors = [value for value in vars(rehearsed).values() if isinstance(value, torch.Tensor)]
        tensors += [value for state in rehearsed.optimiser.state.values() for value in state.values()]
        return [tensor.data_ptr() for tensor in (*tensors, *rehearsed.model.state_dict().values())]

    before = addresses()
    for loop in (plain, rehearsed):
        loop.plan_epoch()
        loop.update()
        loop.update()
    assert addresses() == before
    assert_same_weights(rehearsed.result().model, plain.result().model)


def test_an_update_reads_no_value_back_from_the_device():
    """Meta tensors have no values, so anything that a CUDA graph could not record raises an error."""
    job = Job(ResNet(8, 2).build(3), images(), Recipe(steps=2, augment=True, clip=1.0))
    loop = Loop(job, CPU)
    loop.model.to("meta")
    loop.examples, loop.parameters = loop.examples.to("meta"), list(loop.model.parameters())
    for name in ("plan", "step", "rate", "rates", "losses"):
        setattr(loop, name, getattr(loop, name).to("meta"))
    loop.update()
    assert all(parameter.grad.is_meta for parameter in loop.parameters)


def test_bfloat16_follows_float32_within_rounding():
    job = Job(MLP(8, 8, 1, "layer").build(3), VECTORS, SHORT)
    exact, rounded = (run_job(job, Workspace(CPU), Tuning(bfloat16=on)) for on in (False, True))
    assert 0 < (exact.losses - rounded.losses).abs().max() < 0.02


@pytest.mark.parametrize(
    ("level", "capability", "expected"),
    [
        ("", (9, 0), Tuning(bfloat16=True, graph=True)),
        ("tuned", (7, 5), Tuning(graph=True)),
        ("compiled", (8, 0), Tuning(bfloat16=True, graph=True, compile=True)),
        ("plain", (9, 0), Tuning()),
    ],
)
def test_the_environment_and_the_card_choose_the_path(monkeypatch, level, capability, expected):
    monkeypatch.setenv("JUMPBOARD_TUNING", level)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert default_tuning(torch.device("cuda")) == expected
    assert default_tuning(CPU) == Tuning()
