"""The descriptions behind cfg/. `python -m darknetpy.model.architectures` writes it anew."""

from darknetpy.model.architectures.models import MODELS, cfg_text

__all__ = ["MODELS", "cfg_text"]
