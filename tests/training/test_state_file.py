import io
import json
import zipfile
from hashlib import sha256

import numpy as np
import pytest

from darknetpy.errors import DarknetError
from darknetpy.formats.training_state import Record, read_state, state_path, write_checkpoint
from darknetpy.formats.weights import weights_chunks

VALUES = np.arange(6, dtype=np.float32)
CHUNKS = list(weights_chunks(64, [VALUES]))


@pytest.fixture
def weights(tmp_path):
    write_checkpoint(path := tmp_path / "a.weights", CHUNKS, Record(seed=7), [{"velocity": VALUES}])
    return path


def write_by_hand(weights, version):
    """Version 1 as docs/training.md describes it. Later releases must go on reading this."""
    record = {
        "version": version, "weights_sha256": sha256(weights.read_bytes()).hexdigest(), "seed": 9,
        "devices": 2, "subdivisions": 4, "average_loss": 1.5, "best_score": 0.25,
        "scored_up_to": 1, "losses": [[1, 1.5, 0.001]], "scores": [[1, 0.25, None]],
    }  # fmt: skip
    text = np.frombuffer(json.dumps(record).encode(), np.uint8)
    with state_path(weights).open("wb") as file:
        np.savez(file, record=text, **{"0.velocity": VALUES, "1.velocity": -VALUES})


def test_version_1_is_read(weights):
    write_by_hand(weights, 1)
    record, buffers = read_state(weights)
    assert record == Record(9, 2, 4, 1.5, 0.25, 1, [[1, 1.5, 0.001]], [[1, 0.25, None]])
    assert [own["velocity"].tolist() for own in buffers] == [[*VALUES], [*-VALUES]]


def test_a_later_version_is_refused(weights):
    write_by_hand(weights, 4)
    with pytest.raises(DarknetError, match="version 4"):
        read_state(weights)


def test_the_state_of_other_weights_is_not_used_and_they_are_suspected(weights, caplog):
    assert read_state(weights)[0].seed == 7
    weights.write_bytes(b"".join(weights_chunks(64, [VALUES + 1])))
    assert read_state(weights) is None
    assert "may be damaged" in caplog.text


@pytest.mark.parametrize("keep", [0, 10, -30])
def test_a_damaged_state_is_ignored_with_a_warning(weights, keep, caplog):
    state_path(weights).write_bytes(state_path(weights).read_bytes()[:keep])
    assert read_state(weights) is None
    assert "damaged" in caplog.text


def test_it_holds_no_pickle(weights):
    with zipfile.ZipFile(state_path(weights)) as archive:
        arrays = [np.load(io.BytesIO(archive.read(name))) for name in archive.namelist()]
    assert sorted(str(array.dtype) for array in arrays) == ["float32", "uint8"]
