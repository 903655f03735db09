"""Reading a command that rrlab has printed."""

import shlex
import sys


def words_of(command):
    """On Windows a backslash is part of a path."""
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
