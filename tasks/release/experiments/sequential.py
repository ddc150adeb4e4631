"""An interval that may be looked at as often as one likes."""

import math

# It is narrowest at about this many users.
_TUNED_FOR = 500


def anytime_reach(standard_error: float, users: int, *, alpha: float = 0.05) -> float:
    """The half-width of a normal-mixture confidence sequence: about three standard errors.

    An ordinary interval, checked every few minutes, would sooner or later condemn a canary that is no worse.
    """
    spread = users * (-2 * math.log(alpha) + math.log(1 - 2 * math.log(alpha))) / _TUNED_FOR
    return standard_error * math.sqrt(2 * (1 + 1 / spread) * math.log(math.sqrt(spread + 1) / alpha))
