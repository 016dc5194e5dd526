from dataclasses import replace

import pytest

from darknetpy.model.spec import read_spec
from darknetpy.paths import shipped_cfgs
from support import SHARED, needs_shared

CFGS = shipped_cfgs()


@pytest.mark.parametrize("name", CFGS)
def test_a_shipped_cfg_is_clean_and_ready_to_train(name, caplog):
    spec = read_spec(CFGS[name])
    assert not caplog.records
    assert spec.net.batch >= 64 and spec.net.mini_batch >= 4 and spec.objectives


@needs_shared
@pytest.mark.parametrize("name", CFGS)
def test_a_shipped_cfg_means_what_the_official_one_does(name):
    ours = read_spec(CFGS[name])
    official = read_spec(SHARED / "data/cfg/alexeyab" / f"{name}.cfg")
    assert ours.layers == official.layers
    if official.net.batch == 1:
        assert replace(ours.net, mini_batch=1, subdivisions=1) == official.net
    else:
        assert ours.net == official.net
