import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.labels import read_ignored, read_labels


@pytest.mark.parametrize(
    "text",
    [
        "1 0.5 0.25 0.125 1\n0 .5 .5 .5 .5",
        "1\t0.5\t0.25\t0.125\t1 \n\n  0  .5\u00a0.5 .5 .5\n\n",
        "1,0.5,0.25,0.125,1\n0, .5, .5, .5, .5,",
        "1 0,5 0,25 0,125 1\n0, 0,5, 0,5, 0,5, 0,5",
        "class;x_center;y_center;width;height\n1;0,5;0,25;0,125;1\n0|.5|.5|.5|.5\n;;;;",
        '1,"0,5","0,25","0,125",1\n"0 .5 .5 .5 .5"',
        "# by hand\n1.0 5e-1 2.5E-01 +0.125 1. # cat\n[0.0e+00, .5, .5, .5, .5]",
        "1 0.5 0.25 0.125 1 0 .5 .5 .5 .5",
        "1\n0.5\n0.25\n0.125\n1\n0\n.5\n.5\n.5\n.5\n",
    ],
)
def test_spellings_of_two_boxes(put, text):
    labels = read_labels(put("a.txt", text), 2)
    assert [box[:5] for box in labels.boxes] == [(0.5, 0.25, 0.125, 1, 1), (0.5,) * 4 + (0,)]
    assert not labels.faults


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("3 .5 .5 .1 .1", "count from 1"),
        ("-1 .5 .5 .1 .1", "out of range"),
        ("1e999 .5 .5 .1 .1", "whole number"),
        (".5 .5 .1 .1 1", "comes first"),
        ("cat .5 .5 .1 .1", "its number"),
        ("1 .5 .5 .1", "has 4"),
        ("1 .5 .5 .1 .1 .9", "confidence"),
        ("1 .1 .1 .2 .1 .2 .2 .1 .2", "polygons"),
        ("1 .1 .1 .2 .1 .2 .2 .1 .2 .1 .1 .2 .1 .2 .2", "polygons"),
        ("1,0,5,0,5,0,1,0,1", "decimal points"),
        ("1 nan .5 .1 .1", "not a finite number"),
        ("1 .5 .5 inf .1", "not a finite number"),
        ("1 64 48 16 12", "pixels"),
        ("1 .5 .5 -.1 .1", "negative"),
        ("1 1.2 .5 .1 .1", "outside the image"),
        ("class xmin ymin xmax ymax", "its number"),
    ],
)
def test_a_bad_row_is_named_and_spoils_no_other(put, row, cause):
    labels = read_labels(put("a.txt", f"0 .5 .5 .1 .1\n\n{row}\n2 1 1 .1 .1\n"), 3)
    assert [(box.class_id, box.line) for box in labels.boxes] == [(0, 1), (2, 4)]
    (fault,) = labels.faults
    assert str(fault).startswith("a.txt:3: ") and cause in fault.message


def test_ignored_regions(put):
    assert read_ignored("a.txt") == []
    put("a.ignore", "-1 .5 .5 .25 1\n\n2 .25 .25 .5 .5\n")
    assert read_ignored("a.txt") == [(0.5, 0.5, 0.25, 1, -1, 1), (0.25, 0.25, 0.5, 0.5, 2, 3)]
    put("a.ignore", "-2 .5 .5 .25 1")
    with pytest.raises(DarknetError, match=r"a.ignore:1: class -2"):
        read_ignored("a.txt")


def test_wrong_rows_never_add_up_to_boxes(put):
    for row in ("0 1 1 1\n", "0 1 1 1 1 1\n"):
        labels = read_labels(put("a.txt", row * 5), 3)
        assert (len(labels.boxes), len(labels.faults)) == (0, 5)
