"""Runs the examples of the README and docs/, each page in a small project of its own.

Python blocks are run, and so are the `darknetpy` lines of shell blocks, in the page's order. In a
block that opens like "```sh no-run" they must only parse.
"""

import os
import re
import shlex
import shutil
import sys

import cv2
import pytest

from darknetpy.cli.main import main
from darknetpy.cli.parsing.arguments import parse
from project import save_lively_weights, tiny_project
from support import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "benchmarks/README.md"]
BLOCK = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
SHELLS = ("", "sh", "bash", "shell", "console")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def command_lines(block):
    """The words after each `darknetpy`, its standard input, and whether it stands alone."""
    for line in block.replace("\\\n", " ").splitlines():
        pattern = r"(^|^\$ |^(?:\w+=\S+ )+|-m |--no-python |/bin/|\| |&& )darknetpy (.*)"
        if match := re.search(pattern, line.strip()):
            words, *rest = re.split(r" (<|\d?>|\||&)", match[2], maxsplit=1)
            source = rest[1].split()[0] if rest[:1] == ["<"] else os.devnull
            yield shlex.split(words, comments=True), source, match[1] in ("", "$ ")


def examples(page):
    """Each block's language, whether it is to be run, and its text at its own line numbers."""
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        language, *marks = match[2].split() or [""]
        body = re.sub(f"(?m)^{match[1]}", "", match[3])
        yield language, "no-run" not in marks, "\n" * text.count("\n", 0, match.start(3)) + body


@pytest.fixture(scope="module")
def sample_project(tmp_path_factory):
    folder = tiny_project(tmp_path_factory.mktemp("manual"))
    weights = save_lively_weights(folder / "net.cfg", folder / "net.weights")
    (folder / "backup").mkdir()
    for kind in ("last", "best", "final"):
        shutil.copy(weights, folder / f"backup/net_{kind}.weights")
    photo = cv2.imread(shutil.copy(str(folder / "images/train0.jpg"), str(folder / "photo.jpg")))
    video = cv2.VideoWriter(
        str(folder / "video.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, photo.shape[1::-1]
    )
    for _ in range(3):
        video.write(photo)
    video.release()
    return folder


@each_page
def test_every_example_parses(page, caplog):
    for language, _, text in examples(page):
        if language == "python":
            compile(text, page, "exec")
        for words, *_ in command_lines(text) if language in SHELLS else ():
            if not {"--help", "help", "--version", "version"}.intersection(words):
                parse(words)
    assert not caplog.text, "an example has a flag without effect"


@each_page
def test_the_examples_run(page, sample_project, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sample_project, tmp_path / "project"))
    for display in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(display, raising=False)
    namespace, count = {}, 0
    for language, runs, text in examples(page):
        if runs and language == "python":
            exec(compile(text, page, "exec"), namespace)
            count += 1
        for words, source, alone in command_lines(text) if runs and language in SHELLS else ():
            if alone:
                with open(source) as lines:
                    monkeypatch.setattr(sys, "stdin", lines)
                    assert main(words) == 0, shlex.join(words)
                count += 1
    if not count:
        pytest.skip("the page has no example to run")


@each_page
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            slugs = [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]
            assert anchor in slugs, f"{path}#{anchor}"
