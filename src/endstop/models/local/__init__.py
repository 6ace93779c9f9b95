"""The embedded model: a small language model that runs in this process, on the CPU. Its libraries load on first use."""

from endstop.models.local.model import DEFAULT, LocalModel

__all__ = ["LocalModel"]


def from_name(provider: str, name: str) -> LocalModel:
    return LocalModel(name or DEFAULT)
