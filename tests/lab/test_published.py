import hashlib
import io

import pytest
import torch
import torch.nn.functional as F

from jumpboard.lab import published
from jumpboard.lab.downloads import DataError
from jumpboard.lab.published import PublishedResNet
from jumpboard.lab.workspace import Workspace

PIXELS = torch.randint(256, (2, 3, 32, 32), generator=torch.Generator().manual_seed(0)).float()


def made_up_weights():
    """Random weights under the names and in the shapes of the checkpoint of depth 20."""
    random, saved = torch.Generator().manual_seed(1), {}

    def add(owner, layer, inputs, outputs):
        weight = torch.randn(outputs, inputs, 3, 3, generator=random) / (9 * inputs) ** 0.5
        saved[f"{owner}.conv{layer}.weight"] = weight
        for part, least in {"running_mean": -0.5, "running_var": 0.5, "weight": 0.5, "bias": -0.5}.items():
            saved[f"{owner}.bn{layer}.{part}"] = least + torch.rand(outputs, generator=random)

    add("module", 1, 3, 16)
    for stage, width in enumerate((16, 32, 64), start=1):
        for block in range(3):
            add(f"module.layer{stage}.{block}", 1, width // 2 if stage > 1 and not block else width, width)
            add(f"module.layer{stage}.{block}", 2, width, width)
    head = torch.randn(10, 65, generator=random)
    return saved | {"module.linear.weight": head[:, 1:], "module.linear.bias": head[:, 0]}


def unfolded_logits(saved, pixels):
    def layer(z, owner, number, stride=1):
        z = F.conv2d(z, saved[f"{owner}.conv{number}.weight"], stride=stride, padding=1)
        parts = ("running_mean", "running_var", "weight", "bias")
        return F.batch_norm(z, *(saved[f"{owner}.bn{number}.{part}"] for part in parts))

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
    z = layer((pixels / 255 - mean) / deviation, "module", 1).relu()
    for stage in (1, 2, 3):
        for block in range(3):
            owner, stride = f"module.layer{stage}.{block}", 2 if stage > 1 and not block else 1
            branch = layer(layer(z, owner, 1, stride).relu(), owner, 2)
            first = (branch.shape[1] - z.shape[1]) // 2
            branch[:, first : first + z.shape[1]] += z[:, :, ::stride, ::stride]
            z = branch.relu()
    return z.mean((2, 3)) @ saved["module.linear.weight"].T + saved["module.linear.bias"]


@pytest.fixture
def workspace(tmp_path):
    return Workspace(torch.device("cpu"), tmp_path / "cache")


@pytest.fixture
def checkpoint(monkeypatch):
    """The name and the bytes of a made-up checkpoint, which the loader takes for the real one."""
    file = io.BytesIO()
    torch.save({"best_prec1": 10.0, "state_dict": made_up_weights()}, file)
    digest = hashlib.sha256(file.getvalue()).hexdigest()
    monkeypatch.setitem(published.SHA256, 20, digest)
    return f"resnet20-{digest[:8]}.th", file.getvalue()


def serve(monkeypatch, content):
    """Answer every download with `content`, or raise it. Returns the addresses that were asked for."""
    asked = []

    def urlopen(url, **_):
        asked.append(url)
        if isinstance(content, Exception):
            raise content
        return io.BytesIO(content)

    monkeypatch.setattr("urllib.request.urlopen", urlopen)
    return asked


def test_the_folded_network_computes_what_the_checkpoint_does(checkpoint, workspace, tmp_path, monkeypatch):
    name, content = checkpoint
    (tmp_path / "idelbayev").mkdir()
    (tmp_path / "idelbayev" / name).write_bytes(content)
    monkeypatch.setenv("JUMPBOARD_DATA", str(tmp_path))
    asked = serve(monkeypatch, OSError("offline"))
    logits = PublishedResNet(20).load(workspace)((PIXELS - 128) / 64)
    torch.testing.assert_close(logits, unfolded_logits(made_up_weights(), PIXELS), rtol=1e-4, atol=1e-3)
    assert not asked


def test_it_downloads_once_from_the_pinned_commit(checkpoint, workspace, monkeypatch):
    name, content = checkpoint
    asked = serve(monkeypatch, content)
    first, second = (PublishedResNet(20).load(workspace)(PIXELS) for _ in range(2))
    assert torch.equal(first, second)
    (url,) = asked
    assert url.endswith(f"/d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models/{name}")


@pytest.mark.parametrize(
    ("answer", "cause"), [(b"a login page", "has changed"), (OSError("offline"), "offline")]
)
def test_a_failed_download_names_the_fix_and_leaves_nothing(workspace, monkeypatch, answer, cause):
    serve(monkeypatch, answer)
    with pytest.raises(DataError, match=f"{cause}.*yourself"):
        PublishedResNet(32).load(workspace)
    assert not [path for path in workspace.cache.rglob("*") if path.is_file()]


def test_a_damaged_file_is_named_and_left_alone(checkpoint, workspace, monkeypatch):
    name, content = checkpoint
    path = workspace.cache / "data" / "idelbayev" / name
    path.parent.mkdir(parents=True)
    path.write_bytes(content[:-1])
    serve(monkeypatch, OSError("offline"))
    with pytest.raises(DataError, match=f"{name} has the wrong SHA-256"):
        PublishedResNet(20).load(workspace)
    assert path.read_bytes() == content[:-1]


def test_only_published_depths_exist():
    with pytest.raises(ValueError, match=r"choose from \(20, 32, 44, 56\)"):
        PublishedResNet(10**9)


def test_a_toy_needs_no_download_and_has_a_layer_for_each_block(workspace, monkeypatch):
    asked, toy = serve(monkeypatch, OSError("offline")), PublishedResNet(56).toy()
    with workspace.activated():
        stem, *blocks, head = network = toy.load()
    assert len(blocks) == toy.blocks and not asked
    assert network(PIXELS).shape == (2, 10) and head(network[1:-1](stem(PIXELS))).equal(network(PIXELS))
