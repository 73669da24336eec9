import base64
import io

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from jumpboard.teaching import figure, slider


def draw(slope, label="a"):
    fig, ax = figure(height=1)
    ax.plot([0, slope])
    ax.set_title(label)
    return fig


def pixels(text):
    return Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2]))).convert("RGB").tobytes()


def test_the_slider_and_the_still_picture_start_at_the_same_frame(displayed):
    slider(draw, {"slope": [1, 2], "<b>": ["a", '"><i>']}, "lines", "Move.", alt="Lines.", start=[0, 1])
    data = displayed[0].data
    assert set(data) == {"image/png", "text/html", "text/plain"}, "A widget dies with its kernel."
    page = BeautifulSoup(data["text/html"], "html.parser")
    frames = page.div["data-frames"].split()
    assert len(set(frames)) == 4
    assert page.img["src"] == frames[1] and pixels(frames[1]) == pixels(data["image/png"])
    assert [label.get_text().split() for label in page.select("label")] == [["slope", "1"], ["<b>", '"><i>']]


@pytest.mark.parametrize(
    ("values", "start", "message"), [(range(41), None, "2 to 40 frames"), (range(3), [3], "one position")]
)
def test_bad_controls_are_refused_before_anything_is_drawn(values, start, message):
    with pytest.raises(ValueError, match=message):
        slider(None, {"slope": values}, "lines", "Move.", alt="Lines.", start=start)
