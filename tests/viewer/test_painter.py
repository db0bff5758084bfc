import pytest

from sparring.games.view import Backdrop, Box, Disc, Label, Line, Polygon
from sparring.viewer.painter import Painter, text_width

BACKDROP = Backdrop((-10, -20, 100, 50), [Box(-10, -20, 100, 50, "#000040")])


@pytest.mark.parametrize(
    "shape",
    [
        Box(5, -15, 10, 10, "#ff0000"),
        Disc(10, -10, 5, "#ff0000"),
        Disc(15, -10, 5, "#ff0000", 3),
        Line([(0, -10), (20, -10)], "#ff0000", 3),
        Polygon([(0, -15), (20, -15), (10, 0)], "#ff0000"),
        Label(10, -10, "█", "#ff0000", 14),
    ],
)
def test_each_shape_lands_where_the_frame_puts_it(shape):
    painter = Painter(BACKDROP, width=200)
    picture = painter.paint([shape])
    assert picture.shape == (100, 200, 3) and picture[20, 40].tolist() == [255, 0, 0]
    assert picture[80, 40].tolist() == picture[20, 160].tolist() == [0, 0, 64]
    assert (painter.paint([]) == (0, 0, 64)).all()


def test_colours_blend_and_any_name_can_be_written():
    names = [Label(70, 20, text, "#ffffff") for text in ("", "$x^$", "a\nb\0\ud800", "名前" * 999)]
    picture = Painter(BACKDROP).paint([Box(-10, -20, 10, 10, "#ffffff80"), *names])
    assert picture[5, 5].tolist() == pytest.approx([128, 128, 160], abs=1)
    assert text_width(names[2].text, 12) > text_width("ab", 12)
