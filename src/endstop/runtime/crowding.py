"""Makes Python's cycle collector run less often while many runs are at work, and puts it back afterwards.

Runs leave no cycles behind, so those passes free nothing, yet with 500 runs they took a fifth of the CPU.
"""

import gc
import threading

CROWD = 100
THRESHOLD = 50_000


class Crowd:
    """Each run at work is inside this context."""

    def __init__(self) -> None:
        self._mutex, self._runs = threading.RLock(), 0
        self._before: int | None = None

    @property
    def is_one(self) -> bool:
        return self._runs == 1

    def __enter__(self) -> None:
        with self._mutex:
            self._runs += 1
            # A threshold of 0 means that the program has turned the collector off.
            if self._runs == CROWD and self._before is None and 0 < (threshold := gc.get_threshold()[0]) < THRESHOLD:
                self._before = threshold
                gc.set_threshold(THRESHOLD)

    def __exit__(self, *_: object) -> None:
        with self._mutex:
            self._runs -= 1
            if self._before is not None and self._runs < CROWD // 2:
                if gc.get_threshold()[0] == THRESHOLD:  # unless the program has set its own since
                    gc.set_threshold(self._before)
                self._before = None


crowd = Crowd()
