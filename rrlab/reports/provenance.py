"""What a reader needs to know that they have the same inputs and the same tools."""

import hashlib
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import version
from typing import Any

from numpy.typing import NDArray

from rrlab.capture.launch import Launch
from rrlab.capture.ptx import search_source
from rrlab.display import shape_text
from rrlab.errors import Error
from rrlab.model.contents import bytes_of
from rrlab.model.defaults import entries_called

Hash = tuple[str, int, str]


def versions() -> str:
    packages = [f"{name} {version(name)}" for name in ("rrlab", "numpy", "numba", "llvmlite")]
    return ", ".join([*packages, f"Python {platform.python_version()}", f"{platform.system()} {platform.machine()}"])


def hashed(name: str, data: bytes | NDArray[Any]) -> Hash:
    view = memoryview(data) if isinstance(data, bytes) else bytes_of(data).data
    return name, len(view), hashlib.sha256(view).hexdigest()


def input_hashes(launch: Launch) -> Iterator[Hash]:
    """Of what can be read. The section's notes or its error say why the rest cannot."""
    yield hashed("arguments", launch.args)
    for key, allocation in launch.allocations.items():
        with suppress(Error):
            yield hashed(f"alloc {key} before the launch", allocation.read())
    for offset, image in launch.images.items():
        with suppress(Error):
            if image.is_known:
                yield hashed(f"{image.kind} {offset} before the launch", image.read())
    with suppress(Error):
        if launch.defaults.ptx is not None:
            modules = search_source(launch.defaults.ptx).modules
            for module in [each for each in modules if entries_called(launch.kernel, each)][-1:]:
                yield hashed(f"the capture's PTX, {module.name}", module.data)


def launch_facts(launch: Launch) -> list[tuple[str, object]]:
    facts: list[tuple[str, object]] = [("launch", launch.path)] if launch.path else []
    return [*facts, ("grid", f"{shape_text(launch.grid)} blocks of {shape_text(launch.block)} threads")]
