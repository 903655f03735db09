"""How far two values may be apart."""

import math
from dataclasses import asdict, dataclass
from decimal import ROUND_CEILING, Context
from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rrlab.errors import Error


@dataclass(frozen=True)
class Tolerance:
    """A value passes when it is within `atol + rtol * |expected|`, or within `steps` representable values."""

    atol: float | None = None
    rtol: float | None = None
    steps: float | None = None

    def __post_init__(self) -> None:
        for name, limit in self.limits.items():
            if not isinstance(limit, Real) or not 0 <= float(limit) < math.inf:
                raise Error(f"{name} must be a finite number that is not negative, not {limit!r}.")

    def __bool__(self) -> bool:
        return bool(self.limits)

    def __str__(self) -> str:
        return ", ".join(self.keywords)

    @classmethod
    def least_for(cls, max_abs: float, max_rel: float, max_steps: float) -> Self:
        """The limits that admit these errors, each by itself, in few digits. No limit admits an infinite error."""
        # The quotient behind max_rel was rounded, so multiplying it back can fall just short.
        atol, rtol = _round_up(max_abs), _round_up(max_rel * (1 + 2**-50))
        return cls(atol, rtol, int(max_steps) if math.isfinite(max_steps) else None)

    @property
    def limits(self) -> dict[str, float]:
        return {name: limit for name, limit in asdict(self).items() if limit is not None}

    @property
    def keywords(self) -> list[str]:
        return [f"{name}={limit}" for name, limit in self.limits.items()]

    def admits(
        self, error: NDArray[np.float64], magnitude: NDArray[np.float64], steps: NDArray[np.float64]
    ) -> NDArray[np.bool_]:
        close = error <= (self.atol or 0) + (self.rtol or 0) * magnitude
        return (close | (steps <= (self.steps or 0))) & np.isfinite(steps)


def _round_up(value: float) -> float | None:
    rounded = float(Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(value)))
    return rounded if math.isfinite(rounded) else None
