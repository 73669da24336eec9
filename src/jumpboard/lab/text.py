"""Text for language models: a user's own file, or WikiText-2 (Merity, Xiong, Bradbury and Socher, 2016)."""

import functools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from jumpboard.growth.plumbing.labels import IGNORED
from jumpboard.lab.datasets import Splits
from jumpboard.lab.downloads import DataError, fetched
from jumpboard.lab.examples import Examples
from jumpboard.lab.pretrained import load_tokenizer
from jumpboard.lab.workspace import Workspace, current_workspace

MAX_BYTES = 2**28
FIX = "Save it as UTF-8, or pass its encoding, such as encoding='cp1252', 'utf-16-le' or 'utf-32'."
PIECE = 2**16  # characters a call to the tokenizer, whose memory is many times the text's
WIKITEXT_URL = (
    "https://raw.githubusercontent.com/pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8"
    "/word_language_model/data/wikitext-2"
)
WIKITEXT_SHA256 = {
    "train": "9e9fa1ad55b1c2c95b08e37dd8e653f638fac2c6de904b79e813611eefbc985f",
    "valid": "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
    "test": "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
}
TEXTS = ("wikitext-2", "wikitext-2-whole", "made-up")


def read_text(path: str | Path, encoding: str | None = None) -> str:
    """A text file of up to 256 MiB, with no byte-order mark and with "\\n" at the end of each line.

    Without `encoding` it is UTF-8, or UTF-16 if it starts with that byte-order mark. Anything else is
    refused.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise DataError(f"{path} cannot be read ({error.strerror}). Give the path of a text file.") from error
    if len(raw) > MAX_BYTES:
        raise DataError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Save a part of it as a new file.")
    try:
        decoded = raw.decode(encoding) if encoding else _unicode(raw)
    except LookupError as error:
        raise DataError(f"Python knows no text encoding {encoding!r}. Pass one such as 'cp1252'.") from error
    except UnicodeDecodeError as error:
        place = error.start + len(raw) - len(error.object)  # the decoder never saw the byte-order mark
        raise DataError(
            f"{path} is not {error.encoding} text: byte {place:,} is {raw[place]:#04x}. {FIX}"
        ) from error
    if raw.startswith(b"%PDF-"):
        raise DataError(f"{path} is a PDF, not plain text. Save its text as UTF-8.")
    if "\0" in decoded:
        raise DataError(f"{path} is not plain text as it was read: byte {raw.find(0):,} is zero. {FIX}")
    text = decoded.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise DataError(f"{path} is empty. Give a file with some text in it.")
    return text


def _unicode(raw: bytes) -> str:
    import webencodings  # a bare PyTorch image lacks it, and the book's own texts do without

    return str(webencodings.decode(raw, "utf-8", errors="strict")[0])


def wikitext(split: str, cache: Path | None = None) -> str:
    """The "train", "valid" or "test" text: from `JUMPBOARD_DATA/wikitext-2`, the cache or the web."""
    if split not in WIKITEXT_SHA256:
        raise ValueError(f"split must be 'train', 'valid' or 'test', not {split!r}.")
    url = f"{WIKITEXT_URL}/{split}.txt"
    return read_text(
        fetched(f"wikitext-2/{split}.txt", url, WIKITEXT_SHA256[split], cache or current_workspace().cache),
        "utf-8",
    )


def token_windows(text: str, tokenizer: Any = None, length: int = 128, count: int | None = None) -> Examples:
    """The first `count` consecutive windows of `length` tokens, or all of them.

    `tokenizer` is a Hugging Face tokenizer; without one, the tokens are UTF-8 bytes. Inputs and targets are
    the same tensor, as a causal Hugging Face model expects: the loss shifts the targets.
    """
    if length < 2 or (count is not None and count < 1):
        raise ValueError(f"length must be at least 2 and count at least 1, not {length} and {count}.")
    pieces, found, start = [], 0, 0
    while start < len(text) and (count is None or found < count * length):
        end = text.find("\n", start + PIECE, start + 2 * PIECE) + 1 or start + 2 * PIECE
        piece, start = text[start:end], end
        if tokenizer is None:
            ids = list(piece.encode())
        else:
            ids = tokenizer(piece, add_special_tokens=False, verbose=False)["input_ids"]
        pieces.append(torch.tensor(ids, dtype=torch.long))
        found += len(ids)
    if found < (count or 1) * length:
        raise DataError(
            f"The text has {found:,} tokens, too few for {count or 1:,} windows of {length}. "
            "Give a longer text, or ask for fewer or shorter windows."
        )
    windows = torch.cat(pieces)[: (count or found // length) * length].reshape(-1, length)
    return Examples(windows, windows)


def next_token_loss(output: Any, tokens: Tensor) -> Tensor:
    """Each window's mean cross-entropy of a token given those before it, from a Hugging Face output."""
    targets = functional.pad(tokens[:, 1:], (0, 1), value=-100)  # the last position has nothing to predict
    losses = functional.cross_entropy(output.logits.flatten(0, 1), targets.flatten(), reduction="none")
    return losses.view_as(tokens)[:, :-1].mean(1)


def token_loss(output: Any, targets: Tensor) -> Tensor:
    """Each window's mean cross-entropy, in nats a token, for targets that are shifted already."""
    logits = getattr(output, "logits", output).float()
    losses = functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
    return losses.view_as(targets).sum(1) / (targets != IGNORED).sum(1).clamp(min=1)


@dataclass(frozen=True)
class TextData:
    """Which text a run uses: windows of `length` tokens, with the next token as the target at each position.

    "wikitext-2" trains on that corpus's validation text and the first half of its test text (1.7 MB), and
    "wikitext-2-whole" on its training text (10.8 MB). Both hold out the third quarter of the test text, and
    test on the last. "made-up" needs no download. A count takes so many windows, evenly spread and in the
    text's order; `None` takes all.

    Tokens are bytes, unless `tokenizer` names a Hugging Face checkpoint. With a `vocabulary`, only the tokens
    numbered below it are targets, and the loss ignores the other positions.
    """

    name: str = "wikitext-2"
    length: int = 64
    train: int | None = None
    held_out: int | None = None
    test: int | None = None
    tokenizer: str | None = None
    vocabulary: int | None = None

    def __post_init__(self) -> None:
        if self.name not in TEXTS:
            raise ValueError(f"There is no text {self.name!r}; choose from {', '.join(TEXTS)}.")
        counts = self.length, self.train, self.held_out, self.test, self.vocabulary
        if any(count is not None and count < 1 for count in counts):
            raise ValueError(f"{self} needs a length and counts of at least 1.")

    @property
    def classes(self) -> int:
        return self.vocabulary or (len(load_tokenizer(self.tokenizer)) if self.tokenizer else 256)

    def toy(self) -> "TextData":
        return TextData("made-up", min(self.length, 16), min(self.train or 256, 256), 64, 64)

    def load(self, workspace: Workspace | None = None) -> Splits:
        """Windows that share no token of the text, on the device of the run in progress."""
        workspace, parts = workspace or current_workspace(), []
        texts = _made_up() if self.name == "made-up" else _wikitext_parts(self.name, workspace.cache)
        for text, count in zip(texts, (self.train, self.held_out, self.test), strict=True):
            windows = _windows(text, self.tokenizer, self.length + 1)
            if (count := count or len(windows)) > len(windows):
                raise ValueError(f"{self} asks for {count:,} windows of a text that has {len(windows):,}.")
            windows = windows[torch.arange(count) * len(windows) // count]
            x, y = windows[:, :-1].contiguous(), windows[:, 1:].contiguous()
            y = y.masked_fill(y >= self.vocabulary, IGNORED) if self.vocabulary else y
            parts.append(Examples(x, y).to(workspace.device))
        return Splits(*parts)


@functools.lru_cache(maxsize=3)
def _windows(text: str, tokenizer: str | None, length: int) -> Tensor:
    return token_windows(text, load_tokenizer(tokenizer) if tokenizer else None, length).x


def _wikitext_parts(name: str, cache: Path) -> tuple[str, str, str]:
    test = wikitext("test", cache)
    half, last = len(test) // 2, 3 * len(test) // 4
    train = wikitext("train", cache) if name.endswith("whole") else wikitext("valid", cache) + test[:half]
    return train, test[half:last], test[last:]


@functools.cache
def _made_up() -> tuple[str, ...]:
    """Random sentences of a tiny grammar. Each ends with its first word, which rewards looking back."""
    draw = random.Random(0)
    nouns = [
        "depth",
        "width",
        "time",
        "data",
        "loss",
        "noise",
        "signal",
        "error",
        "margin",
        "theory",
        "compute",
        "luck",
    ]
    verbs = ["beats", "buys", "needs", "hides", "feeds", "costs", "limits", "follows"]

    def sentence() -> str:
        first, second = draw.sample(nouns, 2)
        return f"{first} {draw.choice(verbs)} {draw.randrange(100)} {second}, says {first}. "

    return tuple("".join(sentence() for _ in range(count)) for count in (4000, 1000, 1000))
