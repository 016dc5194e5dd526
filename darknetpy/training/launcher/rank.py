"""The process of one replica. `launch.py` starts it."""

from __future__ import annotations

import faulthandler
import gc
import logging
import os
import traceback
from typing import Any

from darknetpy import system
from darknetpy.children import Parent
from darknetpy.errors import DarknetError
from darknetpy.training.events import Failed
from darknetpy.training.launcher.link import LauncherLink
from darknetpy.training.options import TrainOptions
from darknetpy.training.parallel.ranks import RankInfo


def main() -> None:
    system.die_with_parent()
    parent = Parent()
    job, link = parent.job, LauncherLink(parent.report, parent.job["launched"])
    (stacks,) = parent.shared_files
    faulthandler.enable(stacks)
    system.take_signals_as_rank(link.request_stop, link.give_up, stacks)
    parent.listen(lambda order: link.obey(order, stacks))
    package_logger = logging.getLogger("darknetpy")
    package_logger.addHandler(link)
    package_logger.setLevel(logging.INFO)

    failure = _run(job, link)
    if failure:
        link.emit(failure)
    os._exit(1 if failure else 0)  # an orderly exit could wait for ever on a peer or a loader


def _run(job: dict[str, Any], link: LauncherLink) -> Failed | None:
    gc.disable()  # the imports make many objects and no garbage
    try:
        from darknetpy.data.prefetch import files_being_read
        from darknetpy.training.parallel.replicas import PeerLost
        from darknetpy.training.run import Run
    except Exception as error:
        return Failed("user", f"a library does not load ({error}): install darknetpy again")
    gc.freeze()
    gc.enable()
    link.files_being_read = files_being_read
    try:
        Run(TrainOptions(**job["options"]), RankInfo(**job["rank_info"]), link).train()
    except DarknetError as error:
        return Failed("user", str(error))
    except PeerLost as error:
        return Failed("peer", str(error))
    except Exception:
        return Failed("bug", traceback.format_exc().rstrip())
    return None


if __name__ == "__main__":
    main()
