import subprocess
import sys
import threading

import matplotlib
import numpy as np
import pytest

from darknetpy.data.media import lettering
from darknetpy.data.media.drawing import draw_boxes
from project import ENVIRONMENT

NO_FONT_HAS = "\U0010fffd"


def drawn(caption, class_id=7, side=200):
    box = np.array([[0.5, 0.5, 0.5, 0.5]], np.float32)
    return draw_boxes(np.zeros((side, side, 3), np.uint8), box, [class_id], [caption])


@pytest.fixture
def fonts(monkeypatch):
    """The list of the system's fonts, at first empty, with nothing remembered or yet warned of."""
    installed = []
    monkeypatch.setattr(lettering, "_installed_fonts", lambda: installed)
    monkeypatch.setattr(lettering, "_warned", threading.Event())
    caches = lettering._runs, lettering._font_with, lettering._in_fonts
    for cache in caches:
        cache.cache_clear()
    yield installed
    for cache in caches:
        cache.cache_clear()


def test_names_in_other_scripts_are_told_apart(fonts, caplog):
    names = ["кошка", "мышка", "γάτα", "قطة", "חתול", "café", "cafe", "?????", "7"]
    assert len({drawn(name).tobytes() for name in names}) == len(names)
    assert not caplog.text


def test_a_name_without_a_font_becomes_its_number_with_one_warning(fonts, caplog):
    assert np.array_equal(drawn(f"a{NO_FONT_HAS}"), drawn("7"))
    assert np.array_equal(drawn("狗", 3), drawn("3", 3))
    assert caplog.text.count("No installed font") == 1


def test_installed_fonts_supply_the_letters_that_the_first_lacks(fonts, tmp_path, caplog):
    (damaged := tmp_path / "damaged.ttf").write_bytes(b"no font")
    fonts += [str(damaged), f"{matplotlib.get_data_path()}/fonts/ttf/STIXGeneral.ttf"]
    assert [part for part, _ in lettering._runs("קの")] == ["ק", "の"]
    both, first = (lettering.text_mask(text, 1, 1) for text in ("קの", "ק"))
    assert both[:, first.shape[1] :].any() and not caplog.text


@pytest.mark.parametrize("caption", ["a long caption", "длинная подпись" * 4])
def test_a_caption_larger_than_the_picture_is_cut(caption):
    assert not np.array_equal(drawn(caption, side=9), drawn("", side=9))
    assert drawn(caption * 4, side=80)[:18].any(2).sum(1).max() > 70


def captioned(corners):
    """Return which pixels the captions of these boxes change, in a picture of 401x401."""
    starts, ends = np.hsplit(np.array(corners, np.float32) / 400, 2)
    boxes, ids = np.hstack([(starts + ends) / 2, ends - starts]), range(len(corners))
    blank = np.full((401, 401, 3), 7, np.uint8)
    with_text, without = (draw_boxes(blank, boxes, ids, [t] * len(ids)) for t in ("cell: 99%", ""))
    return (with_text != without).any(2)


@pytest.mark.parametrize(
    "corners",
    [
        [(100, 0, 110, 10)],  # at the top edge
        [(390, 390, 400, 400)],
        [(100, 100, 110, 110), (104, 88, 114, 98)],
        [(100, 100, 300, 300), (110, 90, 118, 98)],
        [(100, 100, 300, 300), (102, 102, 302, 302)],
    ],
    ids=str,
)
def test_captions_make_way_for_small_objects_and_each_other(corners):
    changed, one_caption = captioned(corners), captioned([(100, 100, 110, 110)]).sum()
    assert changed.sum() > 0.9 * one_caption * len(corners)
    for left, top, right, bottom in corners:
        assert right - left > 20 or not changed[top : bottom + 1, left : right + 1].any()


def test_in_a_crowd_only_those_at_its_edge_have_captions():
    changed = captioned(
        [(x, y, x + 9, y + 9) for x in range(100, 200, 10) for y in range(100, 200, 10)]
    )
    assert changed.any() and not changed[100:200, 100:200].any()


def test_ascii_captions_load_no_fonts():
    script = """import sys, numpy as np
from darknetpy.data.media.drawing import draw_boxes
draw_boxes(np.zeros((9, 9, 3), np.uint8), np.ones((1, 4)), [0], ["dog: 9%"])
print({"matplotlib", "PIL.ImageFont"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True)
    assert done.stdout == b"set()\n", done.stderr
