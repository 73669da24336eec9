import numpy as np
import pytest
import torch
from PIL import Image

from jumpboard.lab import image_folder
from jumpboard.lab.image_folder import load_image_folder


def save(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def raw(image):
    return torch.from_numpy(np.array(image.resize((2, 2))))


@pytest.fixture
def folder(tmp_path):
    """Every image is mid-grey, each stored in another way."""
    save(tmp_path / "sea lion" / "a.JPG", Image.new("RGB", (30, 20), (128,) * 3))
    save(tmp_path / "sea lion" / "trip [2]" / "b.png", Image.new("L", (5, 9), 128))
    save(tmp_path / "sea lion" / "c.tif", Image.new("I;16", (8, 8), 128 * 257))
    save(tmp_path / "cre\u0300me" / "d.png", Image.new("RGBA", (8, 8), (0, 0, 0, 127)))
    save(tmp_path / "cre\u0300me" / "e.jpeg", Image.new("CMYK", (8, 8), (0, 0, 0, 127)))
    save(tmp_path / "cre\u0300me" / "f.gif", Image.new("L", (8, 8), 128))
    strays = [
        ".DS_Store",
        "notes.txt",
        "sea lion/Thumbs.db",
        "sea lion/._a.JPG",
        "__MACOSX/a.png",
        ".git/a.png",
    ]
    for name in [*strays, "sea lion/.ipynb_checkpoints/a.png", "empty/readme.md"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("not an image")
    return tmp_path


def test_a_folder_as_people_keep_it(folder):
    loaded = load_image_folder(folder, size=4)
    assert loaded.classes == ["crème", "empty", "sea lion"]
    assert loaded.examples.y.tolist() == [2 * (path.stem in "abc") for path in loaded.paths]
    grey = (128 / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    torch.testing.assert_close(loaded.examples.x, grey[:, None, None].expand(6, 3, 4, 4), atol=0.03, rtol=0)


def test_the_order_is_shuffled_and_fixed(folder):
    whole, part = load_image_folder(folder, 4), load_image_folder(str(folder), 4, count=3)
    assert part.paths == whole.paths[:3]
    assert whole.examples.y.tolist() != sorted(whole.examples.y.tolist())


def test_a_photograph_is_turned_upright(folder):
    image, exif = Image.fromarray(np.array([[0, 255], [0, 255]], dtype=np.uint8)), Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    save(folder / "turned" / "a.png", image, exif=exif)
    loaded = load_image_folder(folder, transform=raw)
    assert loaded.examples.x[loaded.examples.y == 3][0, ..., 0].tolist() == [[0, 0], [255, 255]]


@pytest.mark.parametrize("keep", [0, 50])
def test_an_unreadable_image_is_named(folder, keep):
    (folder / "sea lion" / "broken.png").write_bytes((folder / "cre\u0300me" / "d.png").read_bytes()[:keep])
    with pytest.raises(ValueError, match=r"broken\.png cannot be read"):
        load_image_folder(folder, 4)


def test_deep_grey_scans_share_one_scale(tmp_path):
    for name, value in ("dim", 1024), ("bright", 4095):
        save(tmp_path / name / "a.png", Image.new("I;16", (4, 4), value))
    for bits in None, 10:
        with pytest.raises(ValueError, match=r"a\.png is .*bits=12"):
            load_image_folder(tmp_path, bits=bits)
    loaded = load_image_folder(tmp_path, transform=raw, bits=12).examples
    assert loaded.x[loaded.y.argsort(), 0, 0, 0].tolist() == [255, 64]


@pytest.mark.parametrize("neighbour", [9000, 65535])
def test_a_deep_image_is_read_the_same_whatever_lies_beside_it(tmp_path, neighbour):
    for name, value in ("one", 257 * 32), ("other", neighbour):
        save(tmp_path / name / "a.png", Image.new("I;16", (4, 4), value))
    loaded = load_image_folder(tmp_path, transform=raw).examples
    assert loaded.x[loaded.y == 0].unique().tolist() == [32]


def test_links_are_followed_and_a_circle_of_them_repeats_nothing(folder, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    save(elsewhere / "g.png", Image.new("L", (4, 4)))
    (folder / "sea lion" / "more").symlink_to(elsewhere)
    (elsewhere / "again").symlink_to(elsewhere)
    assert sorted(path.stem for path in load_image_folder(folder, 4).paths) == list("abcdefg")


@pytest.mark.parametrize("splits", [("seg_train", "seg_test"), ("TrainSet", "ValSet"), ("fold1", "fold2")])
def test_splits_are_not_taken_for_classes(tmp_path, splits):
    for split in splits:
        for name in "oak", "elm":
            save(tmp_path / split / name / "a.png", Image.new("L", (4, 4)))
    with pytest.raises(ValueError, match="splits, not classes"):
        load_image_folder(tmp_path, 4)


def test_refusals(folder, monkeypatch):
    with pytest.raises(ValueError, match="not a folder"):
        load_image_folder(folder / "missing")
    with pytest.raises(ValueError, match="subfolder for each class"):
        load_image_folder(folder / "sea lion")
    with pytest.raises(ValueError, match="too large"):
        load_image_folder(folder, 10**6)
    with pytest.raises(ValueError, match="one shape"):
        load_image_folder(folder, transform=lambda image: torch.zeros(image.size))
    monkeypatch.setattr(image_folder, "MAX_BYTES", 400)
    with pytest.raises(ValueError, match="count=2"):
        load_image_folder(folder, 4)
    (folder / "sea lion").rename(folder / "train")
    (folder / "cre\u0300me").rename(folder / "val")
    with pytest.raises(ValueError, match="splits, not classes"):
        load_image_folder(folder, 4)
