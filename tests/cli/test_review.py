"""`detector map -review`, on a detector that makes no errors."""

import json
import re
from html.parser import HTMLParser
from pathlib import Path

import pytest

from support import ROOT

RED, BLUE = "0 .375 .625 .25 .25\n", "1 .875 .125 .25 .25\n"
FAULTS = {
    "missing_label": RED,
    "wrong_class": RED + BLUE.replace("1 ", "0 ", 1),
    "misplaced_box": RED + "1 .75 .125 .25 .25\n",
    "no_object": RED + BLUE + "0 .125 .125 .02 .02\n",
    "labelled_twice": RED + BLUE + BLUE,
}


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.ids, self.text = set(), [], set(), ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for key, value in attributes if key in ("href", "src")]
        self.ids |= {f"#{value}" for key, value in attributes if key == "id"}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def review(cli, spots, scene):
    """Four images with sound labels, and one named after each fault. Gives review.json."""
    labels = {**{f"sound{n}": RED + BLUE for n in range(4)}, **FAULTS}
    for name, rows in labels.items():
        scene(f"{name}.png", red=[(1, 2)], blue=[(3, 0)])
        Path(f"{name}.txt").write_text(rows)
    Path("list.txt").write_text("".join(f"{name}.png\n" for name in labels))

    def run():
        cli(f"detector map {spots} -review out")
        return json.loads(Path("out/review.json").read_text())

    return run


def test_each_kind_of_fault_is_suspected_and_no_sound_label_is(review):
    suspects = review()["suspects"]
    assert {one["image"]: one["kind"] for one in suspects} == {f"{k}.png": k for k in FAULTS}
    assert all(len(one["findings"]) == 1 for one in suspects)
    likelihoods = [one["likelihood"] for one in suspects]
    assert likelihoods == sorted(likelihoods, reverse=True)
    (wrong,) = (one for one in suspects if one["kind"] == "wrong_class")
    assert wrong["reason"].startswith("Box 2 (red) looks like blue")


def test_errors_are_counted_by_kind_and_image(review):
    report = review()
    counts = {kind: errors["count"] for kind, errors in report["errors"].items()}
    assert counts == {"missed": 2, "background": 1, "wrong_class": 1, "poor_box": 1, "duplicate": 0}
    assert {one["image"] for one in report["worst_images"]} == {f"{k}.png" for k in FAULTS}
    assert report["errors"]["poor_box"]["examples"][0]["image"] == "misplaced_box.png"


def test_the_page_stands_alone_and_names_stay_text(review):
    name = '<script>alert("猫")</script>&amp;'
    Path("obj.names").write_text(f"{name}\nb\x1blue\n", encoding="utf-8")
    for suffix in (".png", ".txt"):
        Path(f"wrong_class{suffix}").rename(f'<img src="x">{suffix}')
    Path("list.txt").write_text(
        Path("list.txt").read_text().replace("wrong_class", '<img src="x">')
    )
    assert review()["classes"][0]["name"] == name
    page = Page("out/index.html")
    assert not page.tags & {"script", "img", "link"}
    assert all(text in page.text for text in (name, '<img src="x">.png', "b\\x1blue", "enlarged"))
    pictures = [one for one in page.addresses if one not in page.ids]
    assert len(pictures) == 6 and all(one.startswith("data:image/jpeg") for one in pictures)


def test_an_unreadable_image_counts_as_missed_but_its_labels_are_not_suspected(review):
    Path("sound0.png").write_bytes(b"")
    Path("list.txt").write_text(Path("list.txt").read_text() + "sound1.png\n" * 12)  # under 5%
    report = review()
    assert report["worst_images"][0]["image"] == "sound0.png"
    assert "sound0.png" not in [one["image"] for one in report["suspects"]]
    assert "cannot be read" in Page("out/index.html").text


def test_a_list_of_backgrounds_has_no_best_threshold(cli, spots, scene):
    scene("a.png")
    Path("a.txt").touch(), Path("list.txt").write_text("a.png\n")
    assert "no best threshold" in cli(f"detector map {spots} -review out -coco").out
    assert json.loads(Path("out/review.json").read_text())["suspects"] == []


def test_only_an_earlier_review_is_replaced(cli, spots, review):
    assert review() == review()
    Path("out/index.html").write_text("my site")
    assert "is kept" in cli(f"detector map {spots} -review out", status=1).err
    assert Path("out/index.html").read_text() == "my site"


def test_version_1_of_the_json_is_only_added_to(review):
    def assert_holds(new, old):
        if isinstance(old, dict):
            for key, value in old.items():
                assert_holds(new[key], value)
        elif isinstance(old, list):
            assert len(new) == len(old)
            for pair in zip(new, old, strict=True):
                assert_holds(*pair)
        elif isinstance(old, str):
            assert isinstance(new, str)  # Reasons may be reworded.
        else:
            assert new == pytest.approx(old, abs=1e-4)

    assert_holds(review(), json.loads((ROOT / "tests/evaluation/review_v1.json").read_text()))


def test_each_finding_has_its_line_in_the_label_file_and_a_frame(review):
    Path("wrong_class.txt").write_text(f"# two spots\n\n{RED.replace('0 ', '1 ', 1)}\n0{BLUE[1:]}")
    Path("labelled_twice.txt").write_text(f"\n{BLUE}{RED}\n{BLUE}")
    found = {
        suspect["image"]: sorted((f["label"], f["line"]) for f in suspect["findings"])
        for suspect in review()["suspects"]
    }
    assert found["wrong_class.png"] == [(1, 3), (2, 5)]
    assert found["labelled_twice.png"] == [(3, 5)]
    assert found["missing_label.png"] == [(None, None)]
    cards = Path("out/index.html").read_text().split('<div class="card">')
    (card,) = (card for card in cards if "wrong_class.txt" in card)
    assert "Wrong class, line 3." in card and "Wrong class, line 5." in card
    assert re.findall(r">([A-Z])</text>", card) == ["A", "B", "A", "B"]  # on both sides
