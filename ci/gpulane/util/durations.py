"""Parses durations, as the config and the command line write them."""

import re

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
DURATION = rf"^(?:{_NUMBER} ?[dhms] ?)+$"
_UNIT_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def to_seconds(value: object) -> float:
    """Converts a duration to seconds. Its ValueError reads well after the name of a key or option."""
    if isinstance(value, str) and re.fullmatch(DURATION, value):
        parts = re.findall(rf"({_NUMBER}) ?([dhms])", value)
        value = sum(float(number) * _UNIT_SECONDS[unit] for number, unit in parts)
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError('must be a number of seconds, or a time such as "90s", "30m" or "1h30m"')
    if not 0 < value <= 365 * _UNIT_SECONDS["d"]:
        raise ValueError("must be longer than zero, and at most a year")
    return float(value)
