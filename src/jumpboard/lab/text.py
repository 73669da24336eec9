"""Text for language models: a user's own file, or WikiText-2 (Merity, Xiong, Bradbury and Socher, 2016)."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from jumpboard.lab.downloads import DataError, fetched
from jumpboard.lab.examples import Examples
from jumpboard.lab.workspace import current_workspace

MAX_BYTES = 2**28
FIX = "Save it as UTF-8, or pass its encoding, such as encoding='cp1252', 'utf-16-le' or 'utf-32'."
PIECE = 2**16  # characters a call to the tokenizer, whose memory is many times the text's
WIKITEXT_URL = (
    "https://raw.githubusercontent.com/pytorch/examples/77f55b912142e11fcfdf5b530231fb9c52f181e8"
    "/word_language_model/data/wikitext-2"
)
WIKITEXT_SHA256 = {
    "valid": "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
    "test": "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
}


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
    """WikiText-2's "valid" or "test" text: from `JUMPBOARD_DATA/wikitext-2`, the cache, or a download."""
    if split not in WIKITEXT_SHA256:
        raise ValueError(f"split must be 'valid' or 'test', not {split!r}.")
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
