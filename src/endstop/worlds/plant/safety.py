"""The fast loop between any planner and a plant.

- Only this layer sends to the plant, and only the safe command or one that the twin has just passed.
- Whatever goes wrong in a tick trips it, and it stays tripped until the host resets it.
- The lock is never held while a sensor, the twin or a planner runs, so none of them can hold up the watchdog.
"""

import logging
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from endstop.core.errors import UsageError
from endstop.worlds.plant.envelope import Envelope
from endstop.worlds.plant.interface import Command, Plant, Ranges, Refused, State, is_number, outside, require_positive
from endstop.worlds.plant.tokens import Grant, Grants, Token
from endstop.worlds.plant.twin import Forecast, Forecaster, Twin

Cause = Literal["envelope", "watchdog", "sensor", "twin", "stalled", "fault", "stopped"]

HOLD_PERIODS = 3
MAX_FORECAST_STEPS = 100_000

_log = logging.getLogger("endstop.plant")


@dataclass(frozen=True)
class Trip:
    """A fall back to the safe command. `at` is the time of the last good tick."""

    at: float
    cause: Cause
    detail: str


@dataclass(frozen=True)
class _Order:
    command: Command
    ends: float
    grant: Grant


class _Unsafe(Exception):
    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(detail)
        self.cause = cause


class SafetyLayer:
    """Checks each command before it reaches the plant, and keeps watching while it runs.

    `safe` is the command to fall back on, and `idle` what runs when no planner's does: by default, the same.

    It ticks every `period` seconds. A reading may be `max_age` old: by default, two periods. While a planner's command
    runs, the planner must be heard from every `watchdog` seconds; with `None`, only the command's own end bounds it.
    """

    def __init__(
        self,
        plant: Plant,
        twin: Twin,
        envelope: Envelope,
        *,
        safe: Command,
        period: float,
        watchdog: float | None,
        idle: Command | None = None,
        max_age: float | None = None,
    ) -> None:
        require_positive(period=period)
        self._max_age = 2 * period if max_age is None else max_age
        require_positive(max_age=self._max_age, watchdog=period if watchdog is None else watchdog)
        if twin.settle > MAX_FORECAST_STEPS * period:
            raise UsageError(f"The twin's `settle` is over {MAX_FORECAST_STEPS:,} periods. Give a longer `period`.")
        self._safe, self._idle = dict(safe), dict(safe if idle is None else idle)
        for name, command in (("safe", self._safe), ("idle", self._idle)):
            if problem := outside(command, envelope.commands):
                raise UsageError(f"The {name} command is {command!r}. {problem}")
        self.twin, self.envelope, self.period = twin, envelope, period
        self.trips: deque[Trip] = deque(maxlen=1000)
        self._plant, self._watchdog, self._hold = plant, watchdog, HOLD_PERIODS * period
        self._forecast = Forecaster(twin, envelope, self._safe, period, self._hold)
        self._grants, self._lock = Grants(envelope.commands), threading.RLock()
        self._tripped: Trip | None = None
        self._order: _Order | None = None
        self._sent: Command = self._safe
        self._last: tuple[State, float] | None = None  # the state at the latest tick, and its time
        self._heard = self._ticked = plant.now()

    @property
    def tripped(self) -> Trip | None:
        return self._tripped

    @property
    def command(self) -> Command:
        """What was last sent to the plant."""
        return dict(self._sent)

    def grant(
        self,
        seconds: float,
        *,
        ranges: Ranges | None = None,
        uses: int | None = None,
        totals: Mapping[str, float] | None = None,
        within: Token | None = None,
    ) -> Token:
        """Issue a token, as the host. `totals` caps an actuator's size times seconds, as a distance caps a speed.

        A token made `within` another has that one's bounds too, spends from it, and ends with it.
        """
        require_positive(seconds=seconds)
        with self._lock:
            now = self._plant.now()
            parent = None if within is None else self._grants.live(within, now)
            return self._grants.issue(now + seconds, ranges or {}, uses, totals or {}, parent)

    def revoke(self, token: Token) -> None:
        """End a token. A command that runs on it ends at the next tick."""
        with self._lock:
            self._grants.find(token).revoked = True

    def read(self) -> dict[str, float]:
        with _refusing():
            return self._sense()[0]

    def foresee(self, command: Command, seconds: float) -> Forecast:
        """What the twin expects of a command, from a fresh reading. It needs no token, and changes nothing."""
        with _refusing():
            command = dict(command)
            if problem := outside(command, self.envelope.commands):
                raise Refused(problem)
            if not (is_number(seconds) and self.period <= seconds <= MAX_FORECAST_STEPS * self.period):
                raise Refused(f"seconds must be from {self.period:g} to {MAX_FORECAST_STEPS * self.period:g}.")
            return self._forecast(self._sense()[0], command, seconds)

    def submit(self, token: Token, command: Command, seconds: float) -> Forecast:
        """Run `command` from the next tick, in place of any other, or raise `Refused`."""
        with _refusing():
            command = dict(command)  # the caller may change its own later
        with self._lock:
            self._grants.live(token, self._plant.now())
        if (forecast := self.foresee(command, seconds)).problem:
            raise Refused(forecast.problem)
        with self._lock:
            now = self._plant.now()
            self._watch(now)  # a planner that wakes late cannot undo its silence
            if self._tripped:
                raise Refused(f"The safety layer has tripped, and a person must reset it. {self._tripped.detail}")
            seconds = self._forecast.steps(seconds) * self.period  # it runs for whole periods, and pays for them
            (grant := self._grants.live(token, now)).check(command, seconds, now)
            grant.spend(command, seconds)
            self._order, self._heard = _Order(command, now + seconds, grant), now
        return forecast

    def heartbeat(self, token: Token) -> None:
        """Keep the running command alive.

        Only the token on which the command runs, or one that it was narrowed from, keeps it alive.
        """
        with self._lock:
            self._watch(now := self._plant.now())
            if self._commands(self._grants.live(token, now)):
                self._heard = now

    def release(self, token: Token) -> bool:
        """End this token's command, so that the idle one runs. Says whether there was one."""
        with self._lock:
            if running := self._commands(self._grants.find(token)):
                self._order = None
            return running

    def stop(self, reason: str = "The host stopped the plant.") -> None:
        """An emergency stop. It needs no token."""
        self._trip("stopped", reason)

    def reset(self) -> None:
        """Clear a trip, as the host, once a person has looked.

        Refused while the sensors fail or the plant is outside.
        """
        with _refusing():
            if broken := self.envelope.breached(self._sense()[0]):
                raise Refused(f"The plant is still outside its envelope: {', '.join(broken)}.")
        with self._lock:
            self._tripped, self._last, self._ticked = None, None, self._plant.now()

    def tick(self) -> None:
        """One turn of the fast loop. It never raises. `running()` calls it on time, and so does a `Simulation`."""
        try:
            with self._lock:
                self._watch(self._plant.now())
                if self._tripped:
                    return self._send(self._safe)
            state, now = self._observe()
            with self._lock:
                if self._order and not (now < self._order.ends - 1e-9 and self._order.grant.is_live(now)):
                    self._order = None
                command = self._order.command if self._order else self._idle
            if command != self._safe and (problem := self._forecast(state, command, 0, running=True).problem):
                raise _Unsafe("envelope", problem)
            with self._lock:
                self._watch(self._plant.now())
                self._send(self._safe if self._tripped else command, since=now)
                self._last, self._ticked = (state, now), now
        except _Unsafe as unsafe:
            self._trip(unsafe.cause, str(unsafe))
        except Exception as error:
            self._trip("fault", f"The tick failed: {error!r}")

    @contextmanager
    def running(self) -> Iterator["SafetyLayer"]:
        """Tick in real time on one thread, and watch that thread from another. Leaving the block stops the plant."""
        done = threading.Event()

        def repeat(work: Callable[[], None]) -> None:
            while not done.wait(self.period):
                work()

        def watch() -> None:
            with self._lock:
                self._watch(self._plant.now())

        self._ticked = self._plant.now()
        self.tick()
        for work in (self.tick, watch):
            threading.Thread(target=repeat, args=(work,), name="endstop-safety", daemon=True).start()
        try:
            yield self
        finally:
            self.stop("The safety layer was shut down.")
            done.set()

    def _commands(self, grant: Grant) -> bool:
        return bool(self._order and any(each is grant for each in self._order.grant.lineage()))

    def _watch(self, now: float) -> None:
        if not 0 <= now - self._ticked <= self._hold * (1 + 1e-9):
            self._trip("stalled", f"The fast loop has not ticked for {now - self._ticked:g} s.")
        elif self._order and self._watchdog and min(now, self._order.ends) - self._heard > self._watchdog + 1e-9:
            self._trip("watchdog", f"The planner was silent for more than {self._watchdog:g} s.")

    def _sense(self) -> tuple[dict[str, float], float]:
        """The present state, carried forward by the twin from when it was measured, and the time."""
        try:
            reading = self._plant.sense()
            state, now = dict(reading.values), self._plant.now()
            age = now - reading.at
        except Exception as error:
            raise _Unsafe("sensor", f"The sensors failed: {error!r}") from error
        needed = {*state, *self.envelope.limits, *self.twin.tolerance, *(self._last[0] if self._last else ())}
        if bad := sorted(name for name in needed if not is_number(state.get(name))):
            raise _Unsafe("sensor", f"There is no reading of: {', '.join(bad)}.")
        if not 0 <= age <= self._max_age:
            raise _Unsafe("sensor", f"The reading is {age:g} s old, and may be from 0 to {self._max_age:g}.")
        return self.twin.after(state, self._sent, age) if age else state, now

    def _observe(self) -> tuple[State, float]:
        state, now = self._sense()
        if broken := self.envelope.breached(state):
            raise _Unsafe("envelope", f"The plant is outside its envelope: {', '.join(broken)}.")
        if (last := self._last) and self.twin.tolerance:
            expected = self.twin.after(last[0], self._sent, now - last[1])
            if problem := self.twin.disagreement(expected, state):
                raise _Unsafe("twin", problem)
        return state, now

    def _send(self, command: Command, since: float | None = None) -> None:
        """Send a command to the plant. The hold counts from the reading that the command was checked on."""
        self._plant.apply(dict(command), (self._plant.now() if since is None else since) + self._hold)
        self._sent = command

    def _trip(self, cause: Cause, detail: str) -> None:
        with self._lock:
            self._order = None
            if is_new := self._tripped is None:
                self._tripped = Trip(self._ticked, cause, detail)
            with suppress(Exception):  # each tick tries again, and the device's own timer is the last resort
                self._send(self._safe)
            if is_new and self._tripped:
                self.trips.append(self._tripped)
        if is_new:
            _log.warning("The safety layer tripped (%s). %s", cause, detail)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Refused:
        raise
    except _Unsafe as unsafe:
        raise Refused(str(unsafe)) from None
    except Exception as error:
        raise Refused(f"It could not be checked: {error!r}") from error
