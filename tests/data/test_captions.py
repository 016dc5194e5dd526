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


@pytest.mark.parametrize("caption", ["a long caption", "длинная подпись"])
def test_a_caption_larger_than_the_picture_is_cut(caption):
    assert drawn(caption, side=5).shape == (5, 5, 3)
    assert not np.array_equal(drawn(caption, side=9), drawn("", side=9))


def test_ascii_captions_load_no_fonts():
    script = """import sys, numpy as np
from darknetpy.data.media.drawing import draw_boxes
draw_boxes(np.zeros((9, 9, 3), np.uint8), np.ones((1, 4)), [0], ["dog: 9%"])
print({"matplotlib", "PIL.ImageFont"} & set(sys.modules))"""
    done = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True)
    assert done.stdout == b"set()\n", done.stderr
