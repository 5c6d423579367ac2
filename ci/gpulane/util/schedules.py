"""Reads cron expressions, in the form that GitHub takes, and in UTC."""

import re
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from itertools import pairwise

from cronsim import CronSim, CronSimError

_VALUE = r"(?:\d+|[A-Za-z]{3})"
_PART = rf"(?:\*|{_VALUE}(?:-{_VALUE})?)(?:/\d+)?"
_FIELD = re.compile(rf"{_PART}(?:,{_PART})*", re.ASCII)
_SHORTEST_MINUTES = 5


def check_cron(cron: str) -> None:
    """Raises ValueError, with a message for the user."""
    fields = cron.split()
    if len(fields) != 5 or not all(map(_FIELD.fullmatch, fields)):
        raise ValueError('give minute, hour, day, month and weekday, as in "schedule:0 3 * * *"')
    try:
        parsed = _parse(cron)
    except CronSimError as error:
        raise ValueError(str(error).lower()) from None
    if "7" in fields[4].partition("/")[0]:
        raise ValueError("write Sunday as 0")
    if any(later - earlier < _SHORTEST_MINUTES for earlier, later in pairwise(sorted(parsed.minutes))):
        raise ValueError(f"runs must be at least {_SHORTEST_MINUTES} minutes apart")


def latest_due(crons: Iterable[str], moment: float) -> tuple[str, ...]:
    """Returns the schedules that were last due at or before `moment`, in Unix time."""
    after = datetime.fromtimestamp(int(moment) + 1, UTC)
    due = {cron: next(CronSim(cron, after, reverse=True), None) for cron in crons}
    latest = max(filter(None, due.values()), default=None)
    return tuple(cron for cron, time in due.items() if time and time == latest)


def for_jenkins(cron: str) -> list[str]:
    """Translates a schedule. Jenkins knows no names, and asks that the day and the weekday both match."""
    parsed = _parse(cron)
    days = _numbers(parsed.days, 31)
    weekdays = _numbers({day % 7 for day in parsed.weekdays if isinstance(day, int)}, 7)
    time, months = f"{_numbers(parsed.minutes, 60)} {_numbers(parsed.hours, 24)}", _numbers(parsed.months, 12)
    pairs = [(days, weekdays)] if parsed.day_and else [(days, "*"), ("*", weekdays)]
    return [f"{time} {day} {months} {weekday}" for day, weekday in pairs]


def _parse(cron: str) -> CronSim:
    return CronSim(cron, datetime.fromtimestamp(0, UTC))


def _numbers(values: Collection[int], possible: int) -> str:
    return "*" if len(values) == possible else ",".join(map(str, sorted(values)))
