"""Whether a port can be judged in full. A comparison only notes what it leaves out, which a last line would hide."""

from collections.abc import Collection

from rrlab.capture import Result


def lacking_from(result: Result, ignore: Collection[str] = ()) -> list[str]:
    """The memory that the kernel may write and that the Result does not hold, less allocations that are ignored."""
    launch = result.launch
    allocations = {*launch.allocations, *(pointer.allocation for pointer in launch._lost_pointers.values())}
    return [
        *(f"alloc {key}" for key in sorted(allocations) if key not in result.buffers and f"alloc{key}" not in ignore),
        *(
            f"{image.kind or 'the handle at'} {offset}"
            for offset, image in launch.images.items()
            if image.kind != "texture" and offset not in result.surfaces
        ),
    ]
