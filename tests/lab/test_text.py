import hashlib
import http.client
import io

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jumpboard.lab import text
from jumpboard.lab.text import TextData, read_text, token_loss, token_windows, wikitext

TEXT = "Crème brûlée costs €5.\nA second line.\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_marks_and_line_ends_give_the_same_text(tmp_path, encoding, newline):
    (tmp_path / "a.txt").write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "a.txt") == TEXT


@pytest.mark.parametrize(
    ("encoding", "sample"),
    [
        ("cp1251", "Каждый новый блок начинает с нуля, и поэтому функция сети не меняется.\n"),
        ("shift_jis", "新しいブロックはゼロから始まるので、ネットワークの出力は変わりません。\n"),
        (
            "cp1252",
            "Größere Netze lernen schöner, aber für die Übung genügt ein kleines “Modell” – für 5 €.\n",
        ),
    ],
)
def test_a_national_encoding_is_refused_until_it_is_named(tmp_path, encoding, sample):
    (tmp_path / "a.txt").write_bytes((sample * 5).encode(encoding))
    assert read_text(tmp_path / "a.txt", encoding) == sample * 5
    for wrong, message in (None, "byte . is .*encoding="), ("utf-8", "not utf-8"), ("klingon", "klingon"):
        with pytest.raises(ValueError, match=message):
            read_text(tmp_path / "a.txt", wrong)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_valid_utf8_is_read_as_it_is(tmp_path_factory, sample):
    (path := tmp_path_factory.mktemp("text") / "a.txt").write_bytes(f"Não há {sample}".encode())
    assert read_text(path) == f"Não há {sample}"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"PK\3\4\0\0", "not plain text"),
        (b"\xef\xbb\xbfit\x92s", "byte 5 is 0x92"),
        ("text".encode("utf-32"), "byte 2 is zero.*utf-32"),
        (b"a" * 101, "larger than"),
    ],
)
def test_refusals_name_the_file(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(text, "MAX_BYTES", 100)
    if content is not None:
        (tmp_path / "a.txt").write_bytes(content)
    with pytest.raises(ValueError, match=message) as refusal:
        read_text(tmp_path / "a.txt")
    assert "a.txt" in str(refusal.value)


@given(st.text(min_size=12), st.integers(2, 12))
def test_windows_hold_the_text_in_order(sample, length):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "PIECE", 4)
        windows = token_windows(sample, length=length)
    raw = sample.encode()
    assert bytes(windows.x.flatten().tolist()) == raw[: len(raw) // length * length]
    assert torch.equal(windows.x, windows.y)


def test_a_tokenizer_and_a_count():
    def lengths(piece, **_):
        return {"input_ids": [len(word) for word in piece.split()]}

    assert token_windows(TEXT, lengths, length=3, count=1).x.tolist() == [[5, 6, 5]]
    with pytest.raises(ValueError, match="7 tokens, too few"):
        token_windows(TEXT, lengths, length=3, count=3)


def test_wikitext_keeps_only_a_whole_download(tmp_path, monkeypatch):
    monkeypatch.setitem(text.WIKITEXT_SHA256, "test", hashlib.sha256(TEXT.encode()).hexdigest())
    replies = [OSError("offline"), http.client.IncompleteRead(b""), TEXT.encode()[:-5], TEXT.encode()]

    def urlopen(url, timeout):
        if isinstance(reply := replies.pop(0), Exception):
            raise reply
        return io.BytesIO(reply)

    monkeypatch.setattr("urllib.request.urlopen", urlopen)
    for _ in range(3):
        with pytest.raises(ValueError, match=r"put it at .*wikitext-2.test\.txt"):
            wikitext("test", tmp_path)
        assert not list(tmp_path.rglob("*.*"))
    assert wikitext("test", tmp_path) == wikitext("test", tmp_path) == TEXT


def test_wikitext_prefers_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("JUMPBOARD_DATA", str(tmp_path))
    (tmp_path / "wikitext-2").mkdir()
    (tmp_path / "wikitext-2" / "valid.txt").write_text("mine")
    assert wikitext("valid") == "mine"


@pytest.fixture
def counting(tmp_path, monkeypatch):
    """Texts of the numbers 0, 1, 2, ..., and a tokenizer that reads them, so that no token occurs twice."""
    spans = {"train": range(10_000, 19_000), "valid": range(1000, 2000), "test": range(2000, 6000)}
    (tmp_path / "wikitext-2").mkdir()
    for split, numbers in spans.items():
        (tmp_path / "wikitext-2" / f"{split}.txt").write_text("".join(f"{n} " for n in numbers))
    monkeypatch.setenv("JUMPBOARD_DATA", str(tmp_path))

    def numbers(piece, **_):
        return {"input_ids": [int(word) for word in piece.split()]}

    monkeypatch.setattr(text, "load_tokenizer", lambda name: numbers)


@pytest.mark.parametrize(
    ("name", "first", "last"), [("wikitext-2", 1000, 3999), ("wikitext-2-whole", 10_000, 18_999)]
)
def test_the_three_parts_are_disjoint_and_each_target_is_the_next_token(counting, name, first, last):
    parts = TextData(name, length=9, tokenizer="numbers").load()
    assert [(part.x.min(), part.y.max()) for part in parts] == [(first, last), (4000, 4999), (5000, 5999)]
    for part in parts:
        assert torch.equal(part.y, part.x + 1) and part.x.unique().numel() == part.x.numel()


def test_a_count_spreads_its_windows_and_a_vocabulary_hides_only_targets(counting):
    held_out = TextData(length=9, held_out=4, tokenizer="numbers", vocabulary=4255).load().held_out
    assert held_out.x[:, 0].tolist() == [4000, 4250, 4500, 4750] and held_out.x.min() > 0
    assert (held_out.y >= 0).sum(1).tolist() == [9, 4, 0, 0]
    with pytest.raises(ValueError, match="101 windows of a text that has 100"):
        TextData(length=9, test=101, tokenizer="numbers").load()


def test_toy_text_needs_no_download(monkeypatch):
    monkeypatch.delattr("urllib.request.urlopen")
    toy = TextData(tokenizer="EleutherAI/pythia-14m", vocabulary=4096).toy()
    assert [len(part) for part in toy.load()] == [256, 64, 64] and toy.classes == 256


def test_the_token_loss_averages_over_the_targets_that_count():
    logits, targets = (
        torch.tensor([0.25, 0.75]).log().expand(3, 2, 2),
        torch.tensor([[0, 1], [0, -100], [-100, -100]]),
    )
    assert token_loss(logits, targets).neg().exp().tolist() == pytest.approx([(3 / 16) ** 0.5, 0.25, 1])
