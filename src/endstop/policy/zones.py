"""`local`: a moment as the clocks of a time zone show it."""

from datetime import date, datetime
from zoneinfo import ZoneInfo

from endstop.policy.values import Unevaluable


def find_zone(name: str) -> ZoneInfo:
    try:
        if name != "localtime":  # it differs from one machine to the next, so a replay would too
            return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        pass
    raise Unevaluable("a time zone is unknown")


def local_time(moment: datetime, zone: str) -> tuple[date, int, int, int]:
    there = moment.astimezone(find_zone(zone))
    return there.date(), there.hour, there.minute, there.weekday()
