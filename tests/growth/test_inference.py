"""The error rates of `probe`, by simulation from a population whose gradient is known exactly."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import jumpboard as jb
from jumpboard.growth import inference
from jumpboard.growth.inference import HANDS
from jumpboard.growth.moments import GradientSums
from jumpboard.lab.losses import brier
from tests.growth.helpers import Net, built, examples

POINTS = 64


def draw(support, probabilities, count, seed):
    generator = torch.Generator().manual_seed(seed)
    rows = torch.randint(POINTS, (count,), generator=generator)
    return support[rows], torch.multinomial(probabilities[rows], 1, generator=generator)[:, 0]


def test_false_alarms_over_four_sites_of_a_bayes_optimal_model():
    model, (support, _) = built(Net, depth=4), examples(POINTS)
    probabilities = model(support).softmax(1).detach()
    alarms, trials = 0, 100
    for seed in range(trials):
        x, y = draw(support, probabilities, 200, seed)
        rows = y.argsort() if seed % 2 else slice(None)  # sorting by class must raise no alarm either
        report = jb.probe(model, [(x[rows], y[rows])], seed=seed, groups=range(200))
        alarms += report.best is not None
    assert alarms <= 10  # 99% of a Binomial(100, 0.05)
    assert (report.table.raw_norm > 0.1).all()  # which is why the raw norm cannot detect saturation


def alarms(model, samples, **options):
    return [jb.probe(model, batches, sites="0", seed=seed, **options) for seed, batches in enumerate(samples)]


def rate(reports):
    return np.mean([report.best is not None for report in reports])


def constant_model(*outputs):
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, len(outputs)))
    with torch.no_grad():
        model[0].weight[0], model[0].bias[0] = 0, 1
        model[1].weight.copy_(torch.tensor(outputs)[:, None] * torch.eye(1, 4))
        model[1].bias.zero_()
    return model


def inputs_and_uniforms(count, seed):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(count, 3, generator=generator), torch.rand(count, generator=generator)


RARE = 0.01
LOGIT = math.log(RARE / (1 - RARE))


@pytest.mark.parametrize(
    ("outputs", "loss_fn"),
    [
        ((0.0, LOGIT), None),
        ((0.0, LOGIT), nn.CrossEntropyLoss(reduction="none")),
        ((0.0, LOGIT), brier),
        (
            (LOGIT,),
            lambda out, y: functional.binary_cross_entropy_with_logits(
                out[:, 0], y.float(), reduction="none"
            ),
        ),
        ((RARE,), lambda out, y: (out[:, 0] - y) ** 2),
        ((0.5,), lambda out, y: torch.maximum((1 - RARE) * (y - out[:, 0]), RARE * (out[:, 0] - y))),
    ],
    ids=["default", "cross-entropy", "brier", "logistic", "squared", "quantile"],
)
def test_a_rare_class_raises_few_false_alarms_under_any_loss(outputs, loss_fn):
    """A third of these samples lack the rare class, and sign flips alone take each of those for a signal."""
    samples = [
        [(x, (draw < RARE).long())] for x, draw in (inputs_and_uniforms(110, seed) for seed in range(40))
    ]
    reports = alarms(constant_model(*outputs), samples, loss_fn=loss_fn)
    assert rate(reports) <= 0.1
    blind = next(report for report, ((_, y),) in zip(reports, samples, strict=True) if not y.any())
    assert blind.undecided and "cannot decide" in blind.advice


def test_a_signal_among_rare_errors_is_still_found():
    samples = [
        [(x, (draw < 4 * RARE).long())] for x, draw in (inputs_and_uniforms(1000, seed) for seed in range(10))
    ]
    assert rate(alarms(constant_model(0.0, LOGIT), samples)) >= 0.8


def test_skewed_regression_noise_raises_few_false_alarms():
    draws = (inputs_and_uniforms(200, seed) for seed in range(100))
    samples = [[(x, (2 * torch.special.ndtri(draw[:, None])).exp())] for x, draw in draws]
    assert rate(alarms(constant_model(math.exp(2)), samples, loss_fn=nn.MSELoss(reduction="none"))) <= 0.08


def test_signal_is_unbiased_and_its_interval_covers():
    model, (support, _) = built(Net, depth=1), examples(POINTS)
    probabilities = (model(support) + 0.5 * support[:, :3]).softmax(1).detach()
    grown = jb.grow(model, "blocks.0", [support])
    risk = -(probabilities * grown(support).log_softmax(1)).sum(1).mean()
    truth = torch.autograd.grad(risk, grown.blocks[0].grown0.project.weight)[0].square().sum().item()
    rows = [
        jb.probe(model, [draw(support, probabilities, 200, seed)], groups=range(200)).table.iloc[0]
        for seed in range(120)
    ]
    signal, low, high, plug_in = np.array([row[["signal", "low", "high", "plug_in"]] for row in rows]).T
    error = signal.std() / len(rows) ** 0.5
    assert abs(signal.mean() - truth) < 3 * error < plug_in.mean() - truth
    assert ((low <= truth) & (truth <= high)).mean() >= 0.9
    assert (high - low).mean() < 2 * (2 * 1.96 * signal.std())


def test_adjustment_keeps_the_level_over_twenty_independent_sites():
    generator = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        sums = generator.normal(size=(20, HANDS, 2))
        alarms += inference.family_p_values(list(sums @ sums.mT), generator).min() <= 0.05
    assert 4 <= alarms <= 18  # 98% of a Binomial(200, 0.05); without adjustment, about 128


def test_noise_matches_a_known_covariance():
    generator = np.random.default_rng(0)
    variances, mean = np.array([1.0, 4.0, 0.25]), np.array([5.0, 0, 0])
    estimates = []
    for _ in range(200):
        sizes = generator.multinomial(640, np.full(HANDS, 1 / HANDS))
        sums = np.outer(sizes, mean) + generator.normal(size=(HANDS, 3)) * np.outer(sizes, variances) ** 0.5
        noise = inference.estimate_noise(sums @ sums.T, sizes)
        estimates.append((noise.along, noise.pairwise))
    np.testing.assert_allclose(np.mean(estimates, 0), [1.0, (variances**2).sum()], rtol=0.12)


def test_sketches_keep_inner_products_on_average():
    generator = torch.Generator().manual_seed(0)
    a, b = (torch.randn(2, 3, width, generator=generator) + 1 for width in (200, 300))
    ratios = []
    for _ in range(60):
        one, other = GradientSums(a, b, generator).add(a, b, None, torch.arange(2), start=7, width=512)
        ratios.append(one @ other / (a.mT @ b).prod(0).sum())
    assert np.mean(ratios) == pytest.approx(1, abs=0.08) and len(one) == 512
