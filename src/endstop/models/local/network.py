"""Runs the graph. Keys and values of the latest sequence are kept, so a shared prefix is computed once."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from endstop.core.errors import UsageError
from endstop.models.local.checkpoint import Shape
from endstop.models.onnx_sessions import open_session

Logits = NDArray[np.float32]

_CHUNK = 128  # tokens in one pass, which bounds both memory and the wait for a cancellation
_GROWTH = 512
_MAX_THREADS = 8  # decoding is bound by memory, not arithmetic


def _session(folder: Path) -> Any:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    chosen = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(chosen) if chosen.isdecimal() else min(cores, _MAX_THREADS)
    try:
        return open_session(folder / "model.onnx", threads=threads)
    except Exception as error:  # onnxruntime's errors have no base of their own
        raise UsageError(f"Cannot load the converted model: {error} Delete {folder} to convert it again.") from None


class Network:
    """An ONNX session with its cache of keys and values, for one thread at a time."""

    def __init__(self, folder: Path, shape: Shape) -> None:
        self._session = _session(folder)
        self._binding = self._session.io_binding()
        self._cache = np.zeros((2 * shape.layers, 1, shape.kv_heads, 0, shape.head_width), np.float32)
        self._tokens: list[int] = []

    def known(self, tokens: Sequence[int]) -> int:
        """How many of the first tokens are cached."""
        differing = (at for at, (a, b) in enumerate(zip(tokens, self._tokens, strict=False)) if a != b)
        return next(differing, min(len(tokens), len(self._tokens)))

    def logits(self, tokens: Sequence[int], rows: int, check: Callable[[], None]) -> Logits:
        """The logits that follow each of the last `rows` tokens. `check` raises to stop the work."""
        first = len(tokens) - rows
        del self._tokens[min(self.known(tokens), first) :]
        self._reserve(len(tokens))
        found = []
        for start in range(len(self._tokens), len(tokens), _CHUNK):
            check()
            chunk = tokens[start : start + _CHUNK]
            wanted = range(max(first - start, 0), len(chunk))
            found.append(self._run(chunk, wanted or range(1))[: len(wanted)])
        return np.concatenate(found)

    def _run(self, chunk: Sequence[int], rows: range) -> Logits:
        binding = self._binding
        binding.bind_cpu_input("tokens", np.array([chunk], np.int64))
        binding.bind_cpu_input("length", np.array(len(self._tokens) + len(chunk), np.int32))
        binding.bind_cpu_input("rows", np.array(rows, np.int64))
        logits = np.empty((1, len(rows), self._session.get_outputs()[0].shape[2]), np.float32)
        binding.bind_output("logits", "cpu", 0, np.float32, logits.shape, logits.ctypes.data)
        self._session.run_with_iobinding(binding)
        self._tokens += chunk
        return logits.reshape(len(rows), -1)

    def _reserve(self, length: int) -> None:
        """Make room in the cache.

        Past and present share a buffer, so that a step writes one position and copies none.
        """
        held = self._cache.shape[3]
        if length <= held:
            return
        grown = np.pad(self._cache, [(0, 0)] * 3 + [(0, length + -length % _GROWTH - held), (0, 0)])
        for at, buffer in enumerate(grown):
            place = ("cpu", 0, np.float32, buffer.shape, buffer.ctypes.data)
            self._binding.bind_input(f"past.{at}", *place)
            self._binding.bind_output(f"present.{at}", *place)
        self._cache = grown
