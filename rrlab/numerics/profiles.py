"""Numerics profiles: the choices that PTX leaves to the implementation. docs/reference/numerics.md has the evidence."""

from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, NamedTuple

from rrlab.errors import Error, suggestion
from rrlab.options import first_given

Evidence = Literal["measured", "published", "inferred", "defined"]


class Aspect(Enum):
    """What a profile decides."""

    SUMS = "tensor-core sums"
    FUNCTIONS = "approximate functions"
    FILTERING = "texture filtering"
    STORES = "formatted surface stores"


class FusedSum(NamedTuple):
    """How a tensor core adds products: `length` at a time, each cut to `kept_bits` below the largest exponent."""

    length: int
    kept_bits: int
    lowest_f16: int = -21  # the floor of the largest exponent, for an f16 result
    lowest_f32: int = -133


@dataclass(frozen=True)
class Profile:
    """One set of choices. A sum that is None is exact and rounded once."""

    name: str
    description: str
    sums_evidence: Evidence
    other_evidence: Evidence
    half_sum: FusedSum | None = None  # f16 and bf16 operands
    tf32_sum: FusedSum | None = None
    fp8_sum: FusedSum | None = None
    # What mma.sync on fp8 is: one instruction; two f16 sums from zero and an addition; sums of 16 in f32; or nothing.
    fp8_mma: Literal["native", "through_f16", "through_f32", "absent"] = "native"
    interpolated_functions: bool = False  # .approx comes from NVIDIA's function unit, not from correct rounding
    filtering: Literal["exact", "nvidia"] = "exact"
    formatted_stores: Literal["nearest", "nvidia", "zluda"] = "nearest"

    def evidence(self, aspect: Aspect) -> Evidence:
        return self.sums_evidence if aspect is Aspect.SUMS else self.other_evidence


IDEAL = Profile("ideal", "exact sums rounded once, and correctly rounded functions", "defined", "defined")
SM_90 = Profile(
    "sm_90",
    "H100 and H200",
    "measured",
    "measured",
    half_sum=FusedSum(16, 25),
    tf32_sum=FusedSum(8, 25),
    fp8_sum=FusedSum(32, 13),
    fp8_mma="through_f16",
    interpolated_functions=True,
    filtering="nvidia",
    formatted_stores="nvidia",
)
_UNMEASURED = replace(SM_90, sums_evidence="published", other_evidence="inferred", fp8_mma="native")
_AMPERE = replace(_UNMEASURED, half_sum=FusedSum(8, 24, -20, -132), tf32_sum=FusedSum(4, 24, -20, -132))

PROFILES = {
    profile.name: profile
    for profile in (
        IDEAL,
        SM_90,
        replace(_AMPERE, name="sm_80", description="A100 and RTX 30", fp8_mma="absent"),
        replace(_AMPERE, name="sm_89", description="RTX 40", fp8_sum=FusedSum(16, 13, -20, -132)),
        replace(_UNMEASURED, name="sm_100", description="B200", fp8_mma="through_f16"),
        replace(_UNMEASURED, name="sm_120", description="RTX 50", fp8_sum=FusedSum(32, 25)),
        Profile(
            "zluda", "a Radeon through ZLUDA", "inferred", "inferred", fp8_mma="through_f32", formatted_stores="zluda"
        ),
    )
}


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        known = ", ".join(PROFILES)
        raise Error(f"Unknown numerics profile {name!r}.{suggestion(str(name), PROFILES)} The profiles are {known}.")
    return PROFILES[name]


def profile_of_architecture(architecture: int) -> str | None:
    """The name of the profile of a chip, such as 86 for sm_86; None when there is none."""
    name = "sm_80" if architecture == 86 else f"sm_{architecture}"
    return name if name in PROFILES else None


def choose_profile(given: str | None, default: str | None) -> Profile:
    """The caller's, or else the capture's, or else the ideal one."""
    return profile_named(first_given(given, default, IDEAL.name))
