"""Converts between a number of seconds and a duration as a user writes it, such as `1h30m`."""

import re

_AMOUNT_AND_UNIT = r"(\d+(?:\.\d+)?) *(d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)? *"
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    """Return the number of seconds in a duration such as `90s` or `2 hours`. Raise ValueError for any other text."""
    text = text.lower()
    if not re.fullmatch(f"(?:{_AMOUNT_AND_UNIT})+", text):
        raise ValueError("the value should be a duration with its unit, such as 90s, 45m or 1h30m")
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in re.findall(_AMOUNT_AND_UNIT, text))


def format_duration(seconds: float) -> str:
    """Return a duration as text that `parse_duration` accepts, such as `20m` or `1.5s`."""
    if seconds % 60 == 0:
        return f"{seconds / 60:.0f}m"
    return f"{seconds:f}".rstrip("0").rstrip(".") + "s"
