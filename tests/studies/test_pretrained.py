import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import jumpboard as jb
from jumpboard.growth.plumbing.labels import IGNORED
from jumpboard.lab.datasets import Splits
from jumpboard.lab.mlp import MLP
from jumpboard.lab.teachers import Teacher
from jumpboard.lab.workspace import OutOfTime, Workspace
from jumpboard.runs.spec import as_json
from jumpboard.studies import pretrained
from jumpboard.studies.pretrained import tuning
from jumpboard.studies.pretrained.gains import Comparison, around_the_best, cross_fitted, site_gains
from jumpboard.studies.pretrained.models import MixedPrecision, keep_commonest

TOY = pretrained.runs("toy")


@pytest.fixture
def workspace(tmp_path):
    return Workspace(torch.device("cpu"), tmp_path)


def toy(*kinds):
    return [spec for spec in TOY if spec.kind in kinds]


def table_of(spec, workspace):
    measurements = pretrained.measure(spec, workspace)
    return pretrained.table([SimpleNamespace(spec=as_json(spec), measurements=measurements)])


@pytest.mark.parametrize("spec", toy("vision", "language"), ids=lambda spec: spec.kind)
def test_the_lead_is_the_difference_of_the_arms(spec, workspace):
    pytest.importorskip("timm" if spec.kind == "vision" else "transformers")
    table = table_of(spec, workspace)
    arms, leads = (table[table.part == part] for part in ("arm", "lead"))
    (lead,), losses = leads.itertuples(), arms.groupby("arm").loss.mean()
    assert lead.gain == pytest.approx(losses["more training"] - losses["grown"]) != 0
    assert lead.low < lead.gain < lead.high


def test_the_gains_and_the_trial_share_one_fine_tuning(workspace):
    pytest.importorskip("transformers")
    tables = [table_of(spec, workspace) for spec in toy("language", "gains") if spec.data.kind == "language"]
    assert [set(table.stage) for table in tables[1:]] == [{"early"}, {"fine-tuned"}]
    assert len(list(workspace.cache.glob("checkpoints/*.pt"))) == 1


def test_the_real_gain_on_the_probed_examples_is_that_of_a_line_search(workspace):
    model, sample = MLP(8, 8, 1).build(3), Teacher().sample(2000)
    (row,) = site_gains(model, sample, sample, Comparison(2000, 2000, 2000), workspace)
    searched = jb.certify(model, jb.jump(model, row["site"], sample.batches()), sample.batches()).gain
    assert 0.85 * searched < row["best"] < 1.01 * searched


@pytest.mark.parametrize("best", [1 / 8, 1, 8])
def test_the_lengths_reach_past_the_best_one(best):
    gains = around_the_best(lambda length: np.full(2, -(np.log2(length / best) ** 2)))
    assert gains.max() == 0 and (gains[:, 0] == -1).sum() == 2


def test_the_placebo_trains_two_different_models_and_also_certifies_them(workspace):
    (spec,) = [spec for spec in toy("errors") if spec.recipe.fit == "placebo"]
    (row,) = table_of(spec, workspace).itertuples()
    assert row.pair_low < row.pair_gain < row.pair_high
    assert 0 < abs(row.gain) < 0.01


def test_fine_tuning_cuts_the_rate_keeps_the_best_model_and_goes_on_after_a_stop(monkeypatch, workspace):
    teacher, model = Teacher(depth=0), nn.Linear(8, 3, bias=False)
    truth = teacher.logits(torch.eye(8)).T
    model.weight.data = truth.roll(1, 1)
    weights = iter([truth + 0.5 * truth.roll(1, 1), truth.roll(2, 1), truth, None, -truth, truth.roll(3, 1)])

    def scripted(model, *_):
        if (weight := next(weights)) is None:
            raise OutOfTime
        model = copy.deepcopy(model)
        model.weight.data = weight
        return model

    monkeypatch.setattr(tuning, "one_round", scripted)
    monkeypatch.setattr(tuning, "_main_training", scripted)
    data, path = Splits(*teacher.sample(1400).split(200, 1000)), workspace.cache / "tuned.pt"
    arguments = model, data, tuning.Schedule(16, 50, 1, 1), workspace, path
    with pytest.raises(OutOfTime):
        tuning.fine_tune(*arguments)
    best, rows = tuning.fine_tune(*arguments)
    assert [row["rate"] for row in rows[1:]] == [16, 16, 4, 4, 1]
    assert [row["failed"] for row in rows[1:]] == [False, True, False, True, True]
    assert torch.equal(best.weight, truth)


def test_each_half_is_scored_under_the_other_halfs_choice():
    assert cross_fitted(np.array([[9, 9, 1, 2], [3, 4, 8, 8]])).tolist() == [3, 4, 1, 2]


def test_a_cut_head_keeps_the_logits_of_the_commonest_tokens():
    embedding, head = nn.Embedding(4, 2), nn.Linear(2, 4, bias=False)
    model = SimpleNamespace(get_input_embeddings=lambda: embedding, get_output_embeddings=lambda: head)
    whole = head.weight.detach().clone()
    assert keep_commonest(model, torch.tensor([3, 3, 3, 1, 1, 0]), 2).tolist() == [IGNORED, 1, IGNORED, 0]
    assert torch.equal(head.weight, whole[[3, 1]])


@pytest.mark.parametrize(("has_matrix_units", "inside"), [(False, torch.float32), (True, torch.bfloat16)])
def test_a_cpu_never_emulates_bfloat16_or_rounds_the_logits(monkeypatch, has_matrix_units, inside):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"amx_bf16": has_matrix_units})
    model, seen = MixedPrecision(nn.Linear(2, 2), nn.Linear(2, 2)), []
    model[0].register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    assert (model(torch.ones(1, 2)).dtype, seen) == (torch.float32, [inside])


@pytest.mark.parametrize("size", ["full", "short"])
def test_every_first_seed_comes_first(size):
    specs = pretrained.runs(size)
    assert [spec.seed for spec in specs] == sorted(spec.seed for spec in specs)
    assert len({spec.key for spec in specs}) == len(specs)
