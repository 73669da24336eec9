import pytest

from jumpboard.teaching import study_runs


@pytest.fixture(autouse=True)
def empty_book(tmp_path, monkeypatch):
    monkeypatch.setattr("jumpboard.teaching.recorded.book_store", lambda: tmp_path / "book")


def test_a_study_with_no_record_says_so(displayed):
    assert list(study_runs("jumpboard", "laptop", 10, "full")) == []
    assert "no recorded run" in displayed[0].data["text/markdown"]


def test_the_readers_runs_never_pass_for_the_books(displayed):
    study = study_runs("jumpboard", "gpu", 10, "toy")
    assert (study.full, study.short) == (None, None)
    assert study.yours.label == "Your runs, toy size on made-up data"
    assert len(study.yours.records) == study.yours.planned
    twice = 2 * study.yours.planned
    assert study.yours.beside(study.yours).provenance.startswith(f"{twice} of {twice} runs")


def test_running_out_of_time_is_explained(displayed):
    assert study_runs("jumpboard", "gpu", 1e-9, "toy").yours is None
    assert "Allow more" in displayed[0].data["text/markdown"]


def test_an_unknown_scale_is_refused():
    with pytest.raises(ValueError, match='"laptop" or "gpu"'):
        study_runs("jumpboard", "GPU", 10, "full")
