"""Numerics profiles: the choices that PTX leaves to the implementation."""

from dataclasses import dataclass

from rrlab.errors import Error, suggestion
from rrlab.options import first_given


@dataclass(frozen=True)
class FusedSum:
    """How a tensor core adds products: `length` at a time, each cut to `kept_bits` below the largest exponent."""

    length: int
    kept_bits: int
    lowest_f16: int  # the floor of the largest exponent, for an f16 result
    lowest_f32: int


@dataclass(frozen=True)
class Profile:
    """One set of choices. A sum that is None is exact and rounded once."""

    name: str
    evidence: str  # measured, published, inferred or defined
    description: str
    half_sum: FusedSum | None = None  # f16 and bf16 operands
    tf32_sum: FusedSum | None = None
    fp8_sum: FusedSum | None = None
    fp8_mma_through_f16: bool = False  # mma.sync on fp8 is two f16 sums from zero, and then an addition
    interpolated_functions: bool = False  # .approx comes from NVIDIA's function unit, not from correct rounding


IDEAL = Profile("ideal", "defined", "exact sums rounded once, and correctly rounded functions")
SM_90 = Profile(
    "sm_90",
    "measured",
    "an H100",
    half_sum=FusedSum(16, 25, -21, -133),
    tf32_sum=FusedSum(8, 25, -21, -133),
    fp8_sum=FusedSum(32, 13, -21, -133),
    fp8_mma_through_f16=True,
    interpolated_functions=True,
)

PROFILES = {profile.name: profile for profile in (IDEAL, SM_90)}


def profile_named(name: str) -> Profile:
    if name not in PROFILES:
        known = ", ".join(PROFILES)
        raise Error(f"Unknown numerics profile {name!r}.{suggestion(str(name), PROFILES)} The profiles are {known}.")
    return PROFILES[name]


def choose_profile(given: str | None, default: str | None) -> Profile:
    """The caller's, or else the capture's, or else the ideal one."""
    return profile_named(first_given(given, default, IDEAL.name))
