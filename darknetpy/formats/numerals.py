"""Numbers as people write them in cfg and .data files.

Each reader returns the value and a note for a warning, which is empty if the spelling is the usual
one. It raises ValueError, with the remedy, where the text has no meaning or more than one.
"""

from __future__ import annotations

import re
import unicodedata

NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_NUMBER = re.compile(NUMBER)
_DECIMAL_COMMA = re.compile(r"[-+]?(?:[0-9]*,|0 ?, ?)[0-9]+(?:[eE][-+]?[0-9]+)?")
_SPACED_THOUSANDS = re.compile(r"[0-9]{1,3}(?: [0-9]{3})+")
_COMMA_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(?:,[0-9]{3})+")
# What Darknet passes over after a number, and that cannot be a slip of the finger within it.
_REMARK = (
    r"(?<=[0-9.,])(?:px$|f$|//| ?/\*| ?[(=]| (?:<|%|--|->)| [^\W\d]{2}| ?[\u2e80-\uffff]"
    r"| ?[`'\"\\~:!?)\]}]+$)"
)
_FLOAT32_MAX = 3.4028234e38
_INT32_MAX = 2**31 - 1


def normal_form(text: str) -> str:
    """ASCII for the full-width signs, odd spaces and dashes of other keyboards and of web pages."""
    if text.isascii():
        return text
    return re.sub("[\u2010-\u2013\u2212]", "-", unicodedata.normalize("NFKC", text))


def read_number(text: str) -> tuple[float, str]:
    text = _without_remark(text.partition(";")[0])
    if _DECIMAL_COMMA.fullmatch(text):
        value = _plain(text.replace(",", ".").replace(" ", ""))
        return value, f"read as {value:g}. Write a decimal point: Darknet stops at the comma."
    if text.startswith("0,"):
        raise ValueError("could be read in several ways. Write one number, with a decimal point.")
    if "," in text:
        return _first_of(text)
    return _plain(text), ""


def read_integer(text: str, one_value: bool = False) -> tuple[int, str]:
    """Read a whole number. With `one_value`, a second one is refused instead of dropped."""
    if len(text) < 10 and text.isascii() and text.isdigit():  # as nearly all are
        return int(text), ""
    text = _without_remark(text.partition(";")[0])
    if one_value and (square := re.fullmatch(r"([0-9]+) ?x ?\1", text)):
        text = square[1]
    if "," not in text:
        return _whole(_plain(text), text)
    groups = text.split(",")
    if _COMMA_THOUSANDS.fullmatch(text) and len(set(groups)) > 1:
        if not any(group.startswith("0") for group in groups):
            raise ValueError("could be one number or two. Write one, without a comma.")
        value, _ = _whole(_plain("".join(groups)), text)
        return value, f"read as {value}. Leave out the comma: Darknet stops at it."
    first, note = _first_of(text)
    if one_value and any(_plain(group.strip()) != first for group in groups):
        raise ValueError(
            "has several values, as in other forks of Darknet. Give one (a stride for each axis "
            "is written stride_x and stride_y)."
        )
    return _whole(first, groups[0])[0], note


def read_numbers(text: str, key: str) -> tuple[tuple[float, ...], str]:
    text = _without_remark(text).strip("[]() ")
    # A scale of 0 would end training, so these commas can only be decimal ones.
    if key == "scales" and re.fullmatch(r"0,[0-9]+(?:[,; ]+0,[0-9]+)*", text):
        values = tuple(_plain(f"0.{digits}") for digits in re.split("[,; ]+", text)[1::2])
        return values, f"read as {', '.join(map(str, values))}. Write decimal points."
    pieces = [piece.strip() for piece in text.split(",")]
    if key == "steps" and ("," in text or " 0" in text):
        pieces = [p.replace(" ", "") if _SPACED_THOUSANDS.fullmatch(p) else p for p in pieces]
    if "" in pieces:
        raise ValueError("has an empty place between commas. Fill it or remove a comma.")
    words = [word for piece in pieces for word in re.split("[; ]+", piece.replace("- ", "-"))]
    note = "lacks a comma between two numbers; read as if it had one, which Darknet does not do."
    return tuple(_plain(word) for word in words), note if len(words) > len(pieces) else ""


def read_integers(text: str, key: str) -> tuple[tuple[int, ...], str]:
    values, note = read_numbers(text, key)
    wholes = [_whole(value, "") for value in values]
    return tuple(whole for whole, _ in wholes), note or max(note for _, note in wholes)


def _without_remark(text: str) -> str:
    text = " ".join(normal_form(text).split())
    is_plain = not text.strip("0123456789.,- ") and "--" not in text
    remark = None if is_plain else re.search(_REMARK, text)  # which is slow to compile
    return (text[: remark.start()] if remark else text).rstrip(",; ")


def _plain(text: str) -> float:
    if _SPACED_THOUSANDS.fullmatch(text) or text.startswith("- "):
        text = text.replace(" ", "")
    text = re.sub(r"(?<=[0-9]) (?=\.)|(?<=\.) (?=[0-9])", "", text)  # Darknet drops all blanks.
    if not _NUMBER.fullmatch(text):
        raise ValueError("is not a number. Correct it.")
    value = float(text)
    if abs(value) > _FLOAT32_MAX:
        raise ValueError("is too large for a 32-bit number. Correct it.")
    return value


def _first_of(text: str) -> tuple[float, str]:
    first, *_ = (_plain(piece.strip()) for piece in text.split(","))
    return first, f"has several values; the first, {first:g}, is used, as in Darknet."


def _whole(value: float, text: str) -> tuple[int, str]:
    if abs(value) > _INT32_MAX:
        raise ValueError(f"is too large: the limit is {_INT32_MAX:,}.")
    whole = int(value)
    if whole != value or re.fullmatch(r"[1-9][0-9]{0,2}\.000", text):
        return whole, f"should be a whole number; {whole} is used, as in Darknet."
    if "e" in text.lower():
        return whole, f"read as {whole}. Write it out: Darknet stops at the e."
    return whole, ""
