"""What the columns of a table of boxes mean: by its header, its dialect or the user's -columns."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from darknetpy.data.sets.annotations.records import Layout
from darknetpy.errors import DarknetError
from darknetpy.formats.lists import IMAGE_SUFFIXES
from darknetpy.formats.numerals import NUMBER, normal_form
from darknetpy.formats.printable import excerpt

SKIPPED, REST = "_", "..."

# Each meaning, and the headings that have it: in lower case, and without spaces or signs.
_HEADINGS = {
    "image": "(image|img|file|frame|picture|photo)(file)?(name|path|url)?|path",
    "image_id": "(image|img|file)id",
    "class": "(class|label|category|object|cls)(name)?|labels|classes|species|tag",
    "name": "name|type",  # The class, unless another column is.
    "class_id": "(class|label|category|cls)(id|index|idx)",
    "left": "(b?box)?(xmin|minx|left|x0|xtl|xleft)|b?boxx",
    "top": "(b?box)?(ymin|miny|top|y0|ytl|ytop)|b?boxy",
    "right": "(b?box)?(xmax|maxx|right|xbr|xright)",
    "bottom": "(b?box)?(ymax|maxy|bottom|ybr|ybottom)",
    **{f"{xy}{n}": f"(b?box|roi)?{xy}{n}" for xy in "xy" for n in "1234"},
    **{f"c{xy}": f"(b?box)?(c{xy}|{xy}c|{xy}cent(er|re)|cent(er|re){xy})" for xy in "xy"},
    **{name: name for name in ("x", "y", "w", "h", "width", "height")},
    "box": "b?box|boundingbox",  # Four numbers in one cell.
    "box_width": "b?boxw(idth)?",
    "box_height": "b?boxh(eight)?",
    "image_width": "(image|img)w(idth)?",
    "image_height": "(image|img)h(eight)?",
    "angle": "angle|rotation|theta",  # In degrees, unless all are small enough to be radians.
    "degrees": "(angle|rotation|theta)?deg(rees)?",
    "radians": "(angle|rotation|theta)?rad(ians)?",
    "difficult": "(is)?difficult|ignore",
    "crowd": "(is)?(crowd|groupof)",
    "score": "score|conf(idence)?|prob(ability)?",
    "subset": "subset|split|set",
}
_MEANINGS = {meaning: re.compile(pattern) for meaning, pattern in _HEADINGS.items()}
_NUMBER = re.compile(NUMBER)
# What a cell of each meaning must be for a row to show its dialect, in the letters of `_kind`.
_KINDS = {
    "image": "i", "class": "w", "subset": "[we]", "score": "[fd]", "counted": "d", "digit": "d",
    "_": ".",
}  # fmt: skip
_AXES = (("x", "left", "right"), ("y", "top", "bottom"))
_ALL_LAYOUTS: tuple[Layout, ...] = ("corners", "corner and size", "centre and size")


@dataclass(frozen=True)
class Dialect:
    """A kind of table. `x y w h` may be any layout, which the boxes then settle."""

    name: str
    columns: str  # `?` follows one that may be missing, and `...` stands for any further ones.
    layouts: tuple[Layout, ...] = ()
    classes: tuple[str, ...] = ()  # The names of its ids.
    repeats: bool = False  # The columns after the first come again for each box.
    from_header: bool = False  # Its cells are whole, so a row may end early but has no more.

    @cached_property
    def meanings(self) -> list[str]:
        return [word.removesuffix("?") for word in self.columns.split() if word != REST]

    @cached_property
    def fewest(self) -> int:
        return len(self.meanings) - self.columns.count("?")

    @property
    def is_open(self) -> bool:
        return self.columns.endswith(REST)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        words = self.columns.split()
        kinds = [_KINDS.get(x.removesuffix("?"), "[nfd]") + "?" * x.endswith("?") for x in words]
        if words[0] == "class":  # Without quotes, a name may be several cells.
            kinds[0] = "[wnd]{0,6}w[nd]?"
        return re.compile(f"i(?:{''.join(kinds[1:])})+" if self.repeats else "".join(kinds))

    def shows_in(self, kinds: str) -> bool:
        return self._pattern.fullmatch(kinds) is not None


_VISDRONE = (
    *("ignored regions", "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle"),
    *("awning-tricycle", "bus", "motor", "others"),
)

# Tables without a header, as a file for each image.
IMAGE_DIALECTS = (
    Dialect("KITTI's labels", "class _ _ _ left top right bottom 3d 3d 3d 3d 3d 3d 3d score?"),
    Dialect("VisDrone's labels", "left top w h counted class_id digit digit", classes=_VISDRONE),
    Dialect("DOTA's labels", "x1 y1 x2 y2 x3 y3 x4 y4 class difficult?"),
    Dialect("rows of a name, a box and a score", "class x y w h score", _ALL_LAYOUTS),
    Dialect("rows of a name and a box", "class x y w h", _ALL_LAYOUTS),
    Dialect("rows of a name, a score and a box", "class score x y w h", _ALL_LAYOUTS),
    Dialect("rows of a box and a name", "x y w h class", _ALL_LAYOUTS),
)
# Its rows are a name and a box too, and it is known by its folder `Label`.
OPEN_IMAGES_TOOLKIT = Dialect("the Open Images toolkit's labels", "class left top right bottom")
# Tables without a header, as one file for a set.
SET_DIALECTS = (
    Dialect("RetinaNet's CSV", "image x y w h class image_width? image_height?", _ALL_LAYOUTS),
    Dialect("Keras YOLO's list", "image x y w h class_id", _ALL_LAYOUTS, repeats=True),
    Dialect("makesense.ai's CSV", "class left top w h image image_width image_height"),
    Dialect("AutoML's CSV", "subset image class x1 y1 _ _ x2 y2 _? _?"),
    Dialect("TensorFlow's CSV", "image image_width image_height class left top right bottom"),
    Dialect("a table of boxes", "image class x y w h", _ALL_LAYOUTS),
)


def kinds_of(cells: Sequence[str]) -> str:
    """Return a letter for each cell: a digit to 2, fraction, number, image, word or empty."""
    return "".join(map(_kind, cells))


def count_numbers(kinds: str) -> int:
    return sum(map(kinds.count, "dfn"))


def _kind(cell: str) -> str:
    if cell.removesuffix(".0") in ("0", "1", "2"):
        return "d"
    if _NUMBER.fullmatch(cell.replace(",", ".").replace(" ", "")):
        return "f" if cell.startswith(("0.", "0,", ".", "1.0")) else "n"
    return "e" if not cell else "i" if cell.lower().endswith(IMAGE_SUFFIXES) else "w"


@dataclass(frozen=True)
class Columns:
    """The user's -columns: a whole row in order, or the headings of some columns."""

    row: Dialect | None = None
    headings: dict[str, str] = field(default_factory=dict)  # By their meaning.


def read_columns(text: str | None) -> Columns:
    if not text:
        return Columns()
    words = (
        [word.strip() for word in text.split(",")] if "," in text or "=" in text else text.split()
    )
    pairs = [word.partition("=") for word in words]
    known = {word: word if word in (SKIPPED, REST) else _meaning(word) for word, _, _ in pairs}
    if unknown := [word for word, meaning in known.items() if not meaning]:
        raise DarknetError(
            f"-columns has '{excerpt(unknown[0])}'. The names are image, class, left, top, right, "
            "bottom, cx, cy, width, height, x1 to y4, degrees, radians, difficult, crowd, score "
            "and subset, with _ for a column to skip and ... for all further ones."
        )
    if all(sign for _, sign, _ in pairs):
        return Columns(headings={known[word]: heading.strip() for word, _, heading in pairs})
    row = _dialect_of([known[word] for word, _, _ in pairs], "the table that -columns describes")
    if not row or any(sign for _, sign, _ in pairs) or REST in words[:-1]:
        raise DarknetError(
            "-columns needs every column in order, with a box as left,top,right,bottom or "
            "left,top,width,height or cx,cy,width,height; or only pairs such as class=Species."
        )
    return Columns(row)


def from_header(cells: Sequence[str], columns: Columns) -> Dialect | None:
    """Return the table that a row of headings describes, if it has a box."""
    named = {heading.casefold(): meaning for meaning, heading in columns.headings.items()}
    given = [named.get(cell.casefold()) for cell in cells]
    usual = [meaning if (meaning := _meaning(cell)) not in given else "" for cell in cells]
    meanings = [own or other or SKIPPED for own, other in zip(given, usual, strict=True)]
    dialect = _dialect_of(meanings, "a table of boxes")
    return dialect and replace(dialect, from_header=True)


def _meaning(heading: str) -> str:
    without_unit = re.sub(r"[(\[](?!rad|deg).*", "", normal_form(heading[:100]).lower())
    word = re.sub(r"[\W_]+", "", without_unit)
    return next((meaning for meaning, pattern in _MEANINGS.items() if pattern.fullmatch(word)), "")


def _dialect_of(meanings: list[str], name: str) -> Dialect | None:
    """Settle the words that depend on the others, such as whose size `width` is."""
    has = set(meanings)
    xs, ys = (has & {start, end, *(axis + n for n in "1234")} for axis, start, end in _AXES)
    has_corners = len(xs) > 1 and len(ys) > 1
    renamed = {"box_width": "w", "box_height": "h"}
    if has_corners or has & {"w", "box_width", "box"}:
        renamed |= {"width": "image_width", "height": "image_height"}
    else:
        renamed |= {"width": "w", "height": "h"}
    if has & {"x", "y"} and has & {"right", "x2"}:
        renamed |= {"x": "left", "y": "top"}
        has_corners = True
    elif not has_corners:
        renamed |= {"x1": "left", "y1": "top"}
    if "image" not in has:
        renamed["image_id"] = "image"
    if "class" not in has:  # Beside ids, and with no other column for it, a name is the image's.
        is_image = "class_id" in has and not has & {"image", "image_id"}
        renamed["name"] = "image" if is_image else "class"
    elif not has & {"image", "image_id"}:
        renamed["name"] = "image"
    meanings = [renamed.get(meaning, meaning) for meaning in meanings]
    has = set(meanings)
    layouts: tuple[Layout, ...] = ()
    if not has_corners and not (
        {"w", "h"} <= has and ({"left", "top"} <= has or {"cx", "cy"} <= has)
    ):
        if not ("box" in has or {"x", "y", "w", "h"} <= has):
            return None
        layouts = _ALL_LAYOUTS if "box" in has else _ALL_LAYOUTS[1:]
    return Dialect(name, " ".join(meanings), layouts)
