"""Times, from Python's seconds to the pool's milliseconds."""

import math

_LONGEST_MS = 2**32 - 1


def to_ms(seconds: float) -> int:
    return math.ceil(min(seconds * 1000, _LONGEST_MS))


def time_limit_ms(seconds: float | None, name: str) -> int:
    """Return 0 for no limit."""
    if seconds is None or seconds == math.inf:
        return 0
    if not seconds > 0:
        raise ValueError(f"{name} must be greater than 0")
    return to_ms(seconds)
