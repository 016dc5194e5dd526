"""A training run in the background, to be watched and disturbed."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from project import COMMAND, ENVIRONMENT, TRAIN, is_alive, step_lines, wait_until


class LiveRun:
    def __init__(self, folder, *words, command=(*COMMAND, *TRAIN), env=ENVIRONMENT, **options):
        self._log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self.process = psutil.Popen(
            [*command, *map(str, words)],
            cwd=folder, env=env, stdout=self._log, stderr=subprocess.STDOUT, **options,
        )  # fmt: skip
        self.descendants = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in (self.process, *self.descendants):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._log.close()

    @property
    def output(self):
        return Path(self._log.name).read_text()

    def wait_for(self, condition):
        """Until the condition holds of the output. Returns the processes under the launcher."""

        def holds():
            ended = self.process.poll() is not None
            met = condition(output := self.output)
            assert met or not ended, output[-3000:]
            return met

        wait_until(holds)
        self.descendants = sorted(self.process.children(recursive=True), key=lambda p: p.pid)
        return self.descendants

    def wait_for_iteration(self, iteration):
        return self.wait_for(lambda text: any(s.iteration >= iteration for s in step_lines(text)))

    def finish(self, seconds=300):
        """The exit status."""
        status = self.process.wait(seconds)
        assert "Traceback" not in self.output, self.output[-3000:]
        return status

    def survivors(self):
        return list(filter(is_alive, self.descendants))


def with_patch(folder, source):
    """An environment in which every process of the run first runs `source`."""
    (folder / "patch").mkdir()
    (folder / "patch/sitecustomize.py").write_text(source)
    return {
        **ENVIRONMENT,
        "PYTHONPATH": f"{ENVIRONMENT['PYTHONPATH']}{os.pathsep}{folder / 'patch'}",
    }
