"""The sections of a network's cfg file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from darknetpy.errors import DarknetError
from darknetpy.formats.files import StrPath, refuse_other_text
from darknetpy.formats.limits import MAX_LAYERS
from darknetpy.formats.printable import excerpt
from darknetpy.formats.section import Section, is_comment
from darknetpy.formats.text import read_lines

HEAD_SECTIONS = ("yolo", "gaussian_yolo", "region", "detection")
# The heads' keys that one value suits, and that change no layer's shape.
HEAD_KEYS = frozenset({
    "anchors", "beta_nms", "bias_match", "class_scale", "cls_normalizer", "coord_scale",
    "counters_per_class", "delta_normalizer", "focal_loss", "ignore_thresh", "iou_loss",
    "iou_normalizer", "iou_thresh", "iou_thresh_kind", "jitter", "label_smooth_eps", "max",
    "max_delta", "nms_kind", "noobject_scale", "obj_normalizer", "object_scale",
    "objectness_smooth", "random", "rescore", "resize", "scale_x_y", "show_details", "thresh",
    "truth_thresh", "uc_normalizer",
})  # fmt: skip


def read_cfg(path: StrPath, overrides: Mapping[str, str] | None = None) -> list[Section]:
    """Read a cfg: `[net]` first, then the layers. `overrides` replace keys of [net] or heads."""
    return parse_cfg(cfg_lines(path), path, overrides)


def cfg_lines(path: StrPath) -> list[str]:
    return read_lines(path, "cfg file")


def parse_cfg(
    lines: Sequence[str], path: StrPath, overrides: Mapping[str, str] | None = None
) -> list[Section]:
    sections: list[Section] = []
    for number, line in enumerate(lines, 1):
        line = line.strip()
        if is_comment(line):
            continue
        if not sections:
            refuse_other_text(lines[number - 1 :], path, "cfg file")
        name = _section_name(line, path, number) if line.startswith("[") else None
        if not sections and name not in ("net", "network"):
            raise DarknetError(
                f"a cfg must begin with a [net] section, but this begins with '{excerpt(line)}'. "
                "Add [net], or check the order of the arguments.",
                path,
                number,
            )
        if name is None:
            sections[-1].add_line(line, number)
        elif len(sections) > MAX_LAYERS:
            raise DarknetError(f"too many layers: the limit is {MAX_LAYERS:,}.", path, number)
        else:
            sections.append(Section(name, path, number))
    if not sections:
        raise DarknetError("the cfg is empty: it needs a [net] section and layers.", path)
    override(sections, overrides or {})
    return sections


def override(sections: list[Section], overrides: Mapping[str, str]) -> None:
    for key, value in overrides.items():
        for section in overridden_sections(sections, key):
            section.override(key, value)


def value_of(sections: list[Section], key: str) -> str | None:
    """Return what `-set key=...` would replace, without blanks. The heads' values may differ."""
    values = [dict(section.items()).get(key, "") for section in overridden_sections(sections, key)]
    return "".join(";".join(dict.fromkeys(values)).split()) or None


def overridden_sections(sections: list[Section], key: str) -> list[Section]:
    """Return the sections that `-set key=...` changes: every head for a head's key, else [net]."""
    heads = [section for section in sections if section.name in HEAD_SECTIONS]
    return heads if heads and key.strip().lower() in HEAD_KEYS else sections[:1]


def _section_name(line: str, path: StrPath, number: int) -> str:
    name, bracket, rest = line[1:].partition("]")
    if not bracket:
        raise DarknetError(f"the section name '{excerpt(line)}' lacks its ']'.", path, number)
    if not is_comment(rest.strip()):
        raise DarknetError(
            f"'{excerpt(rest.strip())}' follows the section name. Give it a line of its own, "
            "or put # before it.",
            path,
            number,
        )
    return "".join(name.split()).lower()
