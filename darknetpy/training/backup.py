"""The `backup` folder. Only the leading replica touches it, so no disk need be shared."""

from __future__ import annotations

import filecmp
import glob
import logging
import os
import re
import shutil
import time
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from darknetpy.errors import DarknetError
from darknetpy.formats.atomic import atomic_write, make_folder, numbering, remove_leftovers
from darknetpy.formats.model_record import ModelRecord, record_path
from darknetpy.formats.training_state import read_record, state_path
from darknetpy.formats.weights import read_seen
from darknetpy.locks import file_lock

logger = logging.getLogger(__name__)

_KINDS = r"(?:[0-9]+|(?:last|best|best_before_resume|final|ema|rescue)(?:_[0-9]+)?)"
_BESIDE = r"(?:\.(?:state|json)(?:\.new)?)"  # a weights file's state and record
_REMEDY = "Set `backup` in the .data file to a writable folder."


class Backup:
    """The folder, and the files in it of the run of one cfg."""

    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self._moving = folder / f".{name}.moving"

    def path(self, kind: str) -> Path:
        return self.folder / f"{self.name}_{kind}.weights"

    def claim(self) -> None:
        """Create the folder, try it, and keep other runs of this name out until we exit."""
        make_folder(self.folder, _REMEDY)
        try:
            self._lock = file_lock(self.folder / f".{self.name}.lock")
            self._lock.acquire(timeout=2)  # a run that was just killed may still be dying
            remove_leftovers(self.folder, f"{self.name}_")
            probe = self.folder / f".{self.name}.probe"
            with atomic_write(probe) as file:
                file.write(bytes(4096))
            probe.unlink()
        except Timeout:
            raise DarknetError(
                f"another run has locked this folder for {self.name}_*.weights: stop that run, "
                "or give this one another `backup` in its .data file",
                self.folder,
            ) from None
        except OSError as error:
            message = f"cannot write in this folder: {error.strerror}. {_REMEDY}"
            raise DarknetError(message, self.folder) from error
        if self._moving.is_dir():  # a kill cut the move short
            self.move_aside()

    def release(self) -> None:
        self._lock.release()

    def remake_if_gone(self) -> bool:
        """Return whether the folder had been deleted."""
        if self.folder.is_dir():
            return False
        self.release()
        self.claim()
        logger.warning("%s was deleted, and has been made again.", self.folder)
        return True

    def write_network(self, record: ModelRecord) -> None:
        """Write the cfg, with the run's overrides in it, and the names, for Darknet to use."""
        names = record.names and "".join(f"{name}\n" for name in record.names)
        for suffix, text in ("cfg", record.cfg), ("names", names):
            if text:
                with atomic_write(self.folder / f"{self.name}_trained.{suffix}") as file:
                    file.write(text.encode(errors="surrogateescape"))

    def keep_best(self) -> None:
        """Copy `_best`, with its record, to a name that no save replaces."""
        if not (best := self.path("best")).is_file():
            return
        copies = (self.path(f"best_before_resume{number}") for number in numbering("_"))
        copy = next(path for path in copies if not os.path.lexists(path))
        for source, target in (record_path(best), record_path(copy)), (best, copy):
            if source.is_file():
                with atomic_write(target) as file, source.open("rb") as original:
                    shutil.copyfileobj(original, file)
        logger.info("The earlier %s is kept as %s.", best, copy)

    def resume_point(self) -> Path | None:
        """Return `_last`, or `_final` if the run got further there. None if there is neither."""
        last, final = self._latest("last"), self._latest("final")
        if not (last.is_file() and final.is_file()):
            return next(filter(Path.is_file, (last, final)), None)
        # Release 0.1 left an earlier run's `_final` beside a later run's `_last`.
        one_run = len({record.seed for record in map(read_record, (last, final)) if record}) < 2
        return final if one_run and read_seen(final) >= read_seen(last) else last

    def _latest(self, kind: str) -> Path:
        """Return the file of this kind, or a later save that could not replace it."""
        spares = self.folder.glob(f"{glob.escape(self.name)}_{kind}_[0-9]*.weights")
        own = [path for path in spares if state_path(path).is_file()]
        if not own:
            return self.path(kind)
        return max(filter(Path.is_file, [self.path(kind), *own]), key=read_seen)

    def remove(self, weights: Path) -> None:
        """Delete a weights file with what lies beside it, unless it is in use."""
        with suppress(OSError):
            for path in weights, state_path(weights), record_path(weights):
                path.unlink(missing_ok=True)

    def make_room(self, resumed: Path | None, batch: int) -> None:
        """Put aside what a run would overwrite, unless it goes on where the folder's run stopped.

        `resumed` is the checkpoint that it starts from, if it does not start at iteration 0.
        """
        weights = [path for path in self._files() if path.suffix == ".weights"]
        own = {path for path in weights if resumed and filecmp.cmp(path, resumed, shallow=False)}
        if not own:
            if weights:
                self.move_aside()
            return
        seen = read_seen(min(own))
        later = {
            path for path in weights if read_seen(path) > seen and self.path("last") not in own
        }
        # Under a larger batch, the run will reach some numbers again with other weights.
        numbers = {path: path.stem.removeprefix(f"{self.name}_") for path in weights}
        later |= {p for p, n in numbers.items() if n.isdigit() and int(n) > read_seen(p) // batch}
        if later:
            self._rewind(sorted(later - {self.path("best")}))

    def move_aside(self) -> None:
        """Move the run's files into a new subfolder, which gets its name once it is whole."""
        try:
            self._moving.mkdir(exist_ok=True)
            for path in self._files():
                path.rename(self._moving / path.name)
            with suppress(OSError):  # the chart lies in the working directory, if anywhere
                shutil.copy2(f"chart_{self.name}.png", self._moving)
            subfolder = self._moving.rename(self._new_subfolder(self._moving))
        except OSError as error:
            raise self._cannot_keep(error) from error
        logger.warning(
            "The earlier run's files were moved to %s; -resume continues a run.", subfolder
        )

    def _rewind(self, later: list[Path]) -> None:
        """Keep a copy of the whole run, and take out the files that are ahead of the new one."""
        subfolder = self._new_subfolder(self.folder)
        try:
            subfolder.mkdir()
            for path in self._files():
                shutil.copy2(path, subfolder)
            for weights in later:
                for path in self._files():
                    if path.name.startswith(f"{weights.stem}."):
                        path.unlink()
        except OSError as error:
            raise self._cannot_keep(error) from error
        logger.warning("The run had got further than this; its files are kept in %s.", subfolder)

    def _files(self) -> list[Path]:
        ending = (
            rf"_(?:{_KINDS}\.(?:weights{_BESIDE}?|int8\.json)|log\.jsonl|trained\.(?:cfg|names))"
        )
        own = re.compile(re.escape(self.name) + ending)
        return sorted(p for p in self.folder.iterdir() if own.fullmatch(p.name) and p.is_file())

    def _new_subfolder(self, holder: Path) -> Path:
        """Return a free name, with the time at which the files in `holder` were last written."""
        times = [path.stat().st_mtime for path in holder.iterdir() if path.suffix == ".weights"]
        stamp = time.strftime("%Y-%m-%d_%H-%M-%S", time.localtime(max(times, default=None)))
        paths = (self.folder / f"{self.name}_{stamp}{number}" for number in numbering("_"))
        return next(path for path in paths if not os.path.lexists(path))

    def _cannot_keep(self, error: OSError) -> DarknetError:
        return DarknetError(
            f"the earlier run's files cannot be put aside ({error.strerror}): move them yourself, "
            "or set another `backup` in the .data file",
            self.folder,
        )
