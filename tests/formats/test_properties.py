import struct

import fuzzing
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from darknetpy.formats.cfg import read_cfg
from darknetpy.formats.labels import read_labels
from darknetpy.formats.weights import read_weights, write_weights

FLOATS = st.floats(allow_nan=False, allow_infinity=False, width=32).filter(lambda x: abs(x) < 3e38)
WORDS = st.text("abcdefgh_", min_size=1, max_size=6)
ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
LINE_ENDS = st.sampled_from(["\n", "\r\n", "\r", " \n\n", "\t# größe\r\n"])
PIECES = st.binary(max_size=4) | st.sampled_from(
    [b"\n", b",", b"=", b"-", b"0", b"9" * 12, b"e99", b"nan", b"[", b"\xef\xbb\xbf", b"\xc2\xb2"]
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("properties") / "input"


@st.composite
def damaged(draw, kind):
    content = draw(st.sampled_from(fuzzing.seeds(kind)))
    for _ in range(draw(st.integers(1, 4))):
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(PIECES) + content[start + draw(st.integers(0, 4)) :]
    return content


@pytest.mark.parametrize("kind", fuzzing.READERS)
@settings(max_examples=150)
@given(data=st.data())
def test_any_bytes_give_a_sound_result_or_our_error(path, kind, data):
    fuzzing.try_bytes(kind, path, data.draw(damaged(kind) | st.binary(max_size=60)))


@given(
    st.lists(st.tuples(WORDS, st.dictionaries(WORDS, st.lists(FLOATS, min_size=1, max_size=4)))),
    st.sampled_from(["=", " = ", "\t="]),
    ENCODINGS,
    LINE_ENDS,
)
def test_cfg_round_trip(path, layers, equals, encoding, end):
    lines = ["[NET]", "width=416"]  # the byte order of five letters alone is anyone's guess
    for name, keys in layers:
        lines += [f"[{name}]", *(k + equals + ", ".join(map(repr, v)) for k, v in keys.items())]
    path.write_bytes(end.join(lines).encode(encoding))
    for section, (name, keys) in zip(read_cfg(path)[1:], layers, strict=True):
        assert section.name == name
        assert {key: list(section.numbers(key)) for key in keys} == keys


@given(
    st.lists(st.tuples(*[st.floats(0, 1)] * 4, st.integers(0, 79))),
    st.sampled_from(
        [*((x, ".") for x in (" ", "\t", ",", ", ", ";")), *((x, ",") for x in " \t;")]
    ),
    ENCODINGS,
    LINE_ENDS,
)
def test_labels_round_trip(path, boxes, signs, encoding, end):
    between, point = signs
    rows = (between.join(repr(x).replace(".", point) for x in (box[4], *box[:4])) for box in boxes)
    path.write_bytes(end.join(rows).encode(encoding))
    labels = read_labels(path, 80)
    assert ([box[:5] for box in labels.boxes], labels.faults) == (boxes, [])


@given(st.integers(0, 2**64 - 1), st.lists(st.lists(FLOATS, max_size=5), max_size=4))
def test_weights_round_trip(path, seen, arrays):
    values = [value for array in arrays for value in array]
    write_weights(path, seen, map(np.array, arrays))
    assert path.read_bytes() == struct.pack(f"<3iQ{len(values)}f", 0, 2, 5, seen, *values)
    weights = read_weights(path)
    assert (weights.version, weights.seen, weights.values.tolist()) == ((0, 2, 5), seen, values)
