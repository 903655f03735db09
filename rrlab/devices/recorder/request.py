"""What a user asks the recorder for, and why a launch may not be recorded."""

from dataclasses import dataclass

from rrlab.errors import Error

DEFAULT_MAX_BYTES = 4 << 30


@dataclass(frozen=True)
class Request:
    folder: str
    kernel: str = ""
    skip: int = 0
    limit: int | None = None
    max_bytes: int = DEFAULT_MAX_BYTES
    machine_code: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.kernel, str):
            raise Error(f"kernel must be part of a kernel's name, not {self.kernel!r}.")
        if not isinstance(self.machine_code, bool):
            raise Error(f"machine_code must be True or False, not {self.machine_code!r}.")
        for name, least in (("skip", 0), ("limit", 1), ("max_bytes", 1)):
            value = getattr(self, name)
            if (type(value) is not int or value < least) and not (name == "limit" and value is None):
                raise Error(f"{name} must be a whole number from {least}, not {value!r}.")


class Unrecordable(Error):
    """Says why, in a sentence that does not depend on the launch, so that like launches are listed together."""
