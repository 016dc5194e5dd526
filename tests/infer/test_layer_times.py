import re

import pytest

from darknetpy.cli.main import main
from project import tiny_cfg


def test_benchmark_layers_lists_each_convolution(tmp_path, capsys):
    (cfg := tmp_path / "net.cfg").write_text(tiny_cfg(width=256, height=256))
    assert main(["speed", str(cfg), "1", "-nogpu", "-benchmark_layers"]) == 0
    output = capsys.readouterr().out
    rows = re.findall(r"(?m)^ +(\d)  convolutional .* ([\d.]+) +([\d.]+)% +([\d.]+)$", output)
    assert [row[0] for row in rows] == ["0", "1", "2"]
    assert sum(float(row[2]) for row in rows) == pytest.approx(100, abs=0.2)
    flops = 2 * 27 * 8 * 128 * 128
    assert float(rows[0][1]) * float(rows[0][3]) * 1e6 == pytest.approx(flops, rel=0.2)
