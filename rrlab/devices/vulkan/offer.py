"""What a Vulkan device offers, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass

from rrlab.errors import Error

LEAST_VERSION = [1, 3]
_HIGHLIGHTS = (
    "bufferDeviceAddress",
    "shaderFloat16",
    "shaderInt8",
    "shaderInt16",
    "shaderInt64",
    "storageBuffer8BitAccess",
    "storageBuffer16BitAccess",
    "shaderStorageImageExtendedFormats",
    "subgroup shuffle",
    "subgroup ballot",
    "cooperativeMatrix",
    "shaderFloat8",
    "shaderFloat8CooperativeMatrix",
)


@dataclass(frozen=True)
class Offer:
    """`features` has Vulkan's names for features, and phrases such as "subgroup shuffle" and "storage R8_SNORM"."""

    name: str
    kind: str
    driver: str
    version: list[int]
    subgroup_sizes: list[int]
    features: list[str]
    limits: dict[str, int]
    matrix_products: list[str]

    def __str__(self) -> str:
        lines = {
            "driver": f"{self.driver}, Vulkan {'.'.join(map(str, self.version))}",
            "subgroup sizes": ", ".join(map(str, self.subgroup_sizes)),
            "has": ", ".join(feature for feature in _HIGHLIGHTS if feature in self.features),
            "lacks": ", ".join(feature for feature in _HIGHLIGHTS if feature not in self.features),
            "matrix products": ", ".join(self.matrix_products),
        }
        return f"{self.name}: {self.kind}" + "".join(f"\n  {label}: {text}" for label, text in lines.items() if text)


def choose(offers: Sequence[Offer], name: str | None) -> Offer:
    """Of the devices called `name`, or else whose name holds it: the last discrete GPU, another GPU, or the first.

    Those with Vulkan 1.3 come before all others. Microsoft's Dozen lists each card again, under a longer name and
    with an older Vulkan.
    """
    wanted = (name or "").strip().casefold()
    named = [offer for offer in offers if wanted in offer.name.casefold()]
    if not named:
        raise Error(f"No Vulkan device is called {name!r}. There is: {'; '.join(offer.name for offer in offers)}.")
    named = [offer for offer in named if offer.name.strip().casefold() == wanted] or named
    usable = [offer for offer in named if offer.version >= LEAST_VERSION] or named
    discrete = [offer for offer in usable if offer.kind == "discrete GPU"]
    return (discrete[-1:] or [offer for offer in usable if offer.kind != "CPU"] or usable)[0]
