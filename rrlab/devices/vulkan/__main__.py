"""The child process, which alone loads the driver. `rrlab.devices.vulkan.client` starts it and reads its answer."""

import faulthandler
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rrlab.capture.dispatch import read_manifest
from rrlab.devices.vulkan.needs import NoDeviceError, choose
from rrlab.errors import Error


def main(folder: Path, request: dict[str, Any]) -> None:
    try:
        answer = _serve(folder, request)
    except Error as error:
        answer = {"error": str(error), "no_device": isinstance(error, NoDeviceError)}
    except OSError as error:
        answer = {"error": f"The Vulkan runner cannot use {error.filename or folder}: {error.strerror}."}
    try:
        (folder / "answer.json").write_text(json.dumps(answer), encoding="utf-8")
    except OSError as error:  # on a full disk, the status is all that can be said
        os._exit(error.errno or 1)


def _serve(folder: Path, request: dict[str, Any]) -> dict[str, object]:
    try:
        import vulkan
    except ImportError as error:
        raise NoDeviceError(f"The built-in Vulkan runner needs `pip install 'rrlab[vulkan]'`: {error}.") from None
    except OSError:
        raise NoDeviceError(
            "The Vulkan loader is not installed. It comes with a GPU's driver (Debian: libvulkan1)."
        ) from None
    from rrlab.devices.vulkan.device import find_adapters
    from rrlab.devices.vulkan.execution import execute

    phase = folder / "phase"

    def begin(doing: str) -> None:
        phase.write_text(doing, encoding="utf-8")

    try:
        begin("loading the driver")
        adapters = find_adapters()
        offers = [adapter.offer for adapter in adapters]
        if not request:
            return {"devices": [asdict(offer) for offer in offers]}
        chosen = choose(offers, request["device"])
        adapter = next(adapter for adapter in adapters if adapter.offer is chosen)
        dispatch = read_manifest(folder / "manifest").with_paths(folder.joinpath, folder.joinpath)
        return execute(adapter, folder / "shader.spv", dispatch, request["repeats"], request["subgroup"], begin)
    except (vulkan.VkError, vulkan.VkException) as error:
        return {"failure": type(error).__name__}


if __name__ == "__main__":
    faulthandler.dump_traceback_later(float(sys.argv[3]), exit=True)  # in case the parent dies before it can stop us
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
    os._exit(0)  # a normal exit would unload the driver under its running threads
