import socket

import pytest
import torch

import jumpboard as jb
from jumpboard.lab import pretrained
from jumpboard.lab.downloads import DataError
from jumpboard.lab.pretrained import Pythia, checkpoint_folder, load_tokenizer
from jumpboard.lab.text import TextData

hub = pytest.importorskip("huggingface_hub")


@pytest.fixture
def silent_hub(tmp_path, monkeypatch):
    """An empty cache, and a server of our own that never answers."""
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(pretrained, "PATIENCE", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as server:
        monkeypatch.setattr(hub, "hf_hub_url", lambda *_: f"http://127.0.0.1:{server.getsockname()[1]}/file")
        yield


def test_without_the_hub_it_fails_with_one_sentence(silent_hub):
    with pytest.raises(DataError, match=r"^Downloading some/model failed .*give a folder"):
        checkpoint_folder("some/model", "config.json")


def test_the_cache_and_a_folder_need_no_hub(silent_hub, tmp_path):
    repository, commit = tmp_path / "models--some--model", "0" * 40
    for path, content in {"refs/main": commit, f"snapshots/{commit}/config.json": "{}"}.items():
        (repository / path).parent.mkdir(parents=True)
        (repository / path).write_text(content)
    folder = checkpoint_folder("some/model", "config.json")
    assert folder == repository / "snapshots" / commit == checkpoint_folder(str(folder), "config.json")


def test_the_stand_in_is_seeded_and_can_be_deepened(silent_hub):
    shape, data = Pythia(), TextData()
    examples, model = data.toy().load().train[:4], shape.toy().build(10, seed=1)
    deeper = jb.deepen(model, examples.batches())
    outputs = [each(examples.x) for each in (model, deeper, shape.toy().build(10, seed=1))]
    first, *others = (output.logits for output in outputs)
    assert first.shape[-1] == 10
    torch.testing.assert_close(others, [first, first])


@pytest.mark.network
def test_pythia_knows_some_english_and_a_short_head_keeps_its_logits():
    tokenizer = load_tokenizer(Pythia().name)
    tokens = torch.tensor([tokenizer("She lives in the United")["input_ids"]])
    whole, short = (Pythia().build(classes)(tokens).logits for classes in (len(tokenizer), 4096))
    assert tokenizer.decode(whole[0, -1].argmax()) == " States"
    torch.testing.assert_close(short, whole[..., :4096])
