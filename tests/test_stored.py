"""Files that earlier releases wrote must open in every later one. Never edit or remake those in `stored/`."""

import json
from pathlib import Path

import pytest
import torch

import jumpboard as jb
from jumpboard.lab.store import read_record
from tests.stored_models import MODELS

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", MODELS)
def test_a_grown_model_opens_whole_and_as_a_state_dict(name):
    saved, (build, site) = torch.load(STORED / f"{name}.pt", weights_only=False), MODELS[name]
    again = jb.grow(build().eval(), site, [saved["x"]])
    again.load_state_dict(saved["state"])
    for model in again, saved.get("model", again):
        output = model(saved["x"])
        torch.testing.assert_close(getattr(output, "logits", output), saved["output"], atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.json")), ids=lambda path: path.stem)
def test_a_run_record_opens(path):
    record, content = read_record(path), json.loads(path.read_bytes())
    assert (record.spec, record.measurements) == (content["spec"], content["measurements"])
