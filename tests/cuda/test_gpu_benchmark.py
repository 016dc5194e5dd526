"""How `benchmarks gpu` records its parts."""

import pytest

from benchmarks import gpu
from benchmarks.gpu_parts.report import Report
from benchmarks.gpu_parts.setting import Setting, Skipped


def skip(setting):
    raise Skipped("there is one card")


@pytest.mark.parametrize(
    ("device", "ending", "outcome"),
    [
        ("cuda:0", lambda setting: setting.judge("fast", True), "ok"),
        ("cuda:0", lambda setting: setting.judge("slow", False), "MISSED"),
        ("cpu", lambda setting: setting.judge("slow", False), "tried"),
        ("cpu", lambda setting: setting.check("wrong", False, gap=float("nan")), "MISSED"),
        ("cuda:0", skip, "SKIPPED"),
        ("cuda:0", lambda setting: 1 / 0, "FAILED"),
    ],
)
def test_a_finding_is_on_disk_at_once_however_the_part_ends(
    device, ending, outcome, tmp_path, monkeypatch
):
    report, seen = Report(tmp_path / "results.json"), []

    def part(setting):
        setting.note("a timing", seconds=2.5)
        seen.extend(report.read()["parts"]["this"]["findings"])
        ending(setting)

    report.begin(device=device)
    monkeypatch.setitem(gpu.PARTS, "this", part)
    gpu._part_process(Setting("this", device, None, tmp_path, report))
    entry = report.read()["parts"]["this"]
    assert seen == entry["findings"][:1] == [{"text": "a timing", "met": None, "seconds": 2.5}]
    assert entry["outcome"] == outcome and "NaN" not in report.path.read_text()
