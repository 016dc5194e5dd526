"""`check`"""

from __future__ import annotations

from darknetpy.api import project_check
from darknetpy.cli.parsing.arguments import Arguments

PICTURE = "check_samples.jpg"


def check(arguments: Arguments) -> int:
    report = project_check.check(
        *map(arguments.get, ("data", "cfg", "weights")),
        overrides=arguments.overrides,
        tile=arguments.get("tile", False),
        picture=PICTURE,
        bad_lists=True,
    )
    print(report)
    return 0 if report.ok else 1
