from pathlib import Path

import pytest


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Writes a file, by its path from a fresh working directory."""
    root = tmp_path / "home/user/project"
    root.mkdir(parents=True)
    monkeypatch.chdir(root)

    def write(name, content=b""):
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
