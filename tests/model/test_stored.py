"""Weights files whose layout is not simply the cfg's."""

from pathlib import Path

import numpy as np
import pytest
from nets import spec_of

from darknetpy.errors import DarknetError
from darknetpy.formats.weights import Weights
from darknetpy.model.module import NetworkModule


def blocks(folder, layers, count, version=(0, 2, 5)):
    weights = Weights(version, 0, np.arange(count, dtype=np.float32) + 10, Path("net.weights"))
    return NetworkModule(spec_of(folder, layers, (2, 1, 1)), weights).blocks


def test_dontload_skips_a_layer_without_reading(tmp_path):
    fresh, loaded = blocks(tmp_path, "conv dontload=1 | conv", 2)
    assert fresh.bias == 0 and (loaded.bias, loaded.weight) == (10, 11)


def test_dontload_on_the_last_layer_leaves_another_head_unread(tmp_path):
    loaded, fresh = blocks(tmp_path, "conv | conv dontload=1", 99)
    assert loaded.bias == 10 and fresh.bias == 0
    with pytest.raises(DarknetError, match="too long"):
        blocks(tmp_path, "conv dontload=1 | conv", 99)


def test_dontloadscales_adds_batch_norm_to_a_file_without_it(tmp_path):
    (block,) = blocks(tmp_path, "conv batch_normalize=1 dontloadscales=1", 3)
    assert (block.bias, block.scale, block.weight.flatten().tolist()) == (10, 1, [11, 12])


def test_a_file_of_exactly_this_network_is_loaded_whole(tmp_path, caplog):
    first, second = blocks(tmp_path, "conv dontload=1 | conv", 5)
    assert (first.bias, second.bias) == (10, 13) and "dontload is not applied" in caplog.text


def test_the_oldest_files_have_connected_layers_transposed(tmp_path):
    (new,), (old,) = (
        blocks(tmp_path, "connected output=3", 9, v) for v in ((0, 1, 0), (1001, 0, 0))
    )
    assert new.weight.tolist() == [[13, 14], [15, 16], [17, 18]]
    assert old.weight.tolist() == [[13, 16], [14, 17], [15, 18]]


def test_pjreddies_batchnorm_has_no_bias(tmp_path):
    (block,) = blocks(tmp_path, "batchnorm", 6, (0, 2, 0))
    assert [array.tolist() for array in block.stored()] == [[0, 0], [10, 11], [12, 13], [14, 15]]
    with pytest.raises(DarknetError, match="too short"):
        blocks(tmp_path, "batchnorm", 6)
