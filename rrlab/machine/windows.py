"""Which state space a generic address lies in."""

from rrlab.machine.state import WINDOW_SIZE, WINDOWS


def window_of(address: int) -> str | None:
    """None for a device's own addresses."""
    return next((name for name, start in WINDOWS.items() if 0 <= address - start < WINDOW_SIZE), None)
