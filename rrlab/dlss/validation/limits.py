"""How far a block may be from what is expected. The pass marks are those of d4r's scripts."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Limits:
    real_capture: bool
    max_abs: float = math.inf
    share_of_peak: float = 0  # raises max_abs for a block with large values
    max_steps: float = math.inf
    min_psnr: float = -math.inf

    @classmethod
    def of(cls, network: str, real_capture: bool) -> Self:
        if network == "K":
            return cls(real_capture, max_abs=0.001, share_of_peak=0.005 if real_capture else 0, min_psnr=60)
        return cls(real_capture, max_steps=1, min_psnr=50) if real_capture else cls(real_capture, max_abs=0)

    def max_abs_at(self, peak: Any) -> Any:
        return np.maximum(self.max_abs, self.share_of_peak * peak)

    def are_met(self, figures: Columns) -> NDArray[np.bool_]:
        """For each block. A figure that is NaN meets no limit."""
        close = (figures["max_abs"] <= self.max_abs_at(figures["peak"])) & (figures["max_steps"] <= self.max_steps)
        return np.asarray(close & (figures["psnr"] >= self.min_psnr))

    def breaches(self, figures: Mapping[str, float]) -> list[str]:
        """The limits that one block misses, in words."""
        max_abs, steps, psnr = figures["max_abs"], figures["max_steps"], figures["psnr"]
        allowed = self.max_abs_at(figures["peak"])
        missed = {
            f"max_abs {max_abs:.4g} > {allowed:.4g}": max_abs > allowed,
            f"{steps:.0f} steps > {self.max_steps:.0f}": steps > self.max_steps,
            f"psnr {psnr:.2f} dB < {self.min_psnr:g}": psnr < self.min_psnr,
        }
        return [text for text, is_missed in missed.items() if is_missed]

    def __str__(self) -> str:
        allowed = f"max({self.max_abs:g}, {self.share_of_peak:g} peak)" if self.share_of_peak else f"{self.max_abs:g}"
        terms = {
            f"max_abs <= {allowed}" if self.max_abs else "equal values": self.max_abs,
            f"at most {self.max_steps:g} step": self.max_steps,
            f"psnr >= {self.min_psnr:g} dB": self.min_psnr,
        }
        return " and ".join(text for text, limit in terms.items() if math.isfinite(limit))
