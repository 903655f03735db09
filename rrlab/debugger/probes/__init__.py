"""Find where a port parts from the PTX by probes: a port cannot be stepped, but it can dump registers.

A probe is a [line, register]. For each thread it holds the register's low 32 bits after that line last ran, or 0.
"""

from rrlab.debugger.probes.comparing import compare_probes
from rrlab.debugger.probes.readings import propose_probes

__all__ = ["compare_probes", "propose_probes"]
