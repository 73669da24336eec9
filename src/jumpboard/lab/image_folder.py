"""A user's own images: a folder with one subfolder a class."""

import hashlib
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from jumpboard.lab.downloads import DataError
from jumpboard.lab.examples import Examples
from jumpboard.limits import require_size

SUFFIXES = {
    ".avif",
    ".bmp",
    ".gif",
    ".heic",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}
MAX_BYTES = 2**32
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class ImageFolder:
    """Example i is the file `paths[i]`, and label k is the subfolder `classes[k]`."""

    examples: Examples
    classes: list[str]
    paths: list[Path]


def load_image_folder(
    folder: str | Path,
    size: int = 224,
    *,
    transform: Callable[[Image.Image], Tensor] | None = None,
    count: int | None = None,
    bits: int | None = None,
) -> ImageFolder:
    """Load `folder/CLASS/**/IMAGE` in a fixed shuffled order; with `count`, only the first so many.

    torchvision finds the files and numbers the classes, alphabetically. A subfolder without images keeps its
    number, so that the splits of a data set agree. In a deep grey image, white has all its `bits` set. The
    default is 16, and an image so dark that it may have 12 or fewer is refused. The tensors may take up to
    4 GiB. Each image is turned upright and made RGB, on white where it is transparent. It is then scaled,
    cropped to a centred square of side `size` and normalised as for ImageNet, or else given to the model's
    own `transform`.
    """
    if size < 1 or (count is not None and count < 1):
        raise ValueError(f"size and count must be at least 1, not {size} and {count}.")
    if bits is not None and bits not in range(1, 32):
        raise ValueError(f"bits must be a whole number from 1 to 31, not {bits!r}.")
    require_size(f"An image of side {size}", 3 * size**2, 2**26)
    root = Path(folder).expanduser()
    classes, listed = _listed(root)
    listed.sort(key=lambda item: _digest(item[0].relative_to(root)))
    paths, labels = zip(*listed[:count], strict=True)
    images: Tensor | None = None
    for row, path in enumerate(paths):
        picture = _open(path, bits)
        image = transform(picture) if transform else _prepared(picture, size)
        if not isinstance(image, Tensor) or (images is not None and image.shape != images.shape[1:]):
            raise DataError(
                f"transform must give a tensor of one shape for all images, and for {path} does not."
            )
        if images is None:
            if image.nbytes * len(paths) > MAX_BYTES:
                raise DataError(
                    f"{len(paths):,} images at this size need over {MAX_BYTES // 2**30} GiB. Pass a "
                    f"smaller size or count={MAX_BYTES // image.nbytes}, or give probe a DataLoader."
                )
            images = image.new_empty(len(paths), *image.shape)
        images[row] = image
    assert images is not None
    return ImageFolder(Examples(images, torch.tensor(labels)), classes, list(paths))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores an accent apart from its letter


def _digest(path: Path) -> bytes:
    return hashlib.sha256(_composed(path.as_posix()).encode(errors="replace")).digest()


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _listed(root: Path) -> tuple[list[str], list[tuple[Path, int]]]:
    """The classes, and each image's path and label."""
    from torchvision.datasets.folder import make_dataset  # slow to import

    def is_image(name: str) -> bool:
        path = Path(name).relative_to(root)
        return path.suffix.lower() in SUFFIXES and not any(map(_is_stray, path.parts))

    layout = "It needs a subfolder for each class, such as cats/1.jpg and dogs/1.jpg."
    if not root.is_dir():
        raise DataError(f"{root} is not a folder. {layout}")
    folders = [child.name for child in root.iterdir() if child.is_dir() and not _is_stray(child.name)]
    classes = sorted(set(map(_composed, folders)))
    labels = {name: classes.index(_composed(name)) for name in folders}
    found = make_dataset(root, labels, is_valid_file=is_image, allow_empty=True) if labels else []
    # A link back to a folder above would list the same image again and again.
    listed = list(
        {(Path(name).resolve(), label): (Path(name), label) for name, label in found[::-1]}.values()
    )
    if len(classes) < 2 or not listed:
        raise DataError(f"{root} has {len(listed)} images in {len(classes)} subfolders, {classes}. {layout}")
    _refuse_splits(root, [path.relative_to(root).parts for path, _ in listed])
    return classes, listed


def _refuse_splits(root: Path, images: list[tuple[str, ...]]) -> None:
    """Splits go by their names, or by having the same subfolders as each other."""
    inner: dict[str, set[str]] = {}
    for top, *below in images:
        inner.setdefault(top, set()).add(below[0] if len(below) > 1 else "")
    words = {
        word for name in inner for word in re.findall("[a-z]+", re.sub("(?=[A-Z][a-z])", " ", name).lower())
    }
    is_named = words & {"train", "training"} and words & {
        "test",
        "testing",
        "val",
        "valid",
        "validation",
        "eval",
    }
    nested = [names for names in inner.values() if "" not in names]
    if is_named or any(len(one & other) > 1 for one, other in itertools.combinations(nested, 2)):
        raise DataError(
            f"The subfolders of {root}, {sorted(inner)}, look like splits, not classes. Name one of them. If "
            "they are classes, rename them or their subfolders, so that they differ."
        )


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            yield file
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise DataError(
            f"{path} cannot be read as an image ({error}). Remove it, or save it as PNG."
        ) from error


def _open(path: Path, bits: int | None) -> Image.Image:
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        image.load()
        if image.mode == "F":
            raise ValueError("floating-point pixels have no fixed range")
    if image.mode.startswith("I"):  # deep grey, which convert() would clip
        pixels, white = np.asarray(image).clip(0), 2 ** (bits or 16) - 1
        if pixels.max() > white or (bits is None and 0 < pixels.max() < 2**12):
            raise DataError(
                f"The brightest pixel of {path} is {pixels.max():,}, which does not suit {bits or 16} bits. "
                "Pass the number of bits that these images were recorded with, such as bits=12 or bits=16."
            )
        image = Image.fromarray((pixels / white * 255).round().astype(np.uint8))
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def _prepared(image: Image.Image, size: int) -> Tensor:
    square = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    pixels = (np.asarray(square) / 255 - IMAGENET_MEAN) / IMAGENET_STD
    return torch.from_numpy(pixels).float().permute(2, 0, 1)
