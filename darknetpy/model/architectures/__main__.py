"""Writes cfg/ from the descriptions."""

from darknetpy.model.architectures import MODELS, cfg_text
from darknetpy.paths import shipped

if __name__ == "__main__":
    for name in MODELS:
        (shipped("cfg") / f"{name}.cfg").write_text(cfg_text(name), encoding="utf-8")
