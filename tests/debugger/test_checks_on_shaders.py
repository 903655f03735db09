"""What `check` finds in shaders, and that it says so in their terms."""

import re

import numpy as np
import pytest

import rrlab
from tests.support.shaders import compiled, glsl, needs_compilers, shader_launch

pytestmark = needs_compilers

DECLARATIONS = "layout(binding = 0) buffer Out { uint o[]; }; shared uint tile[8][8];"


def check(main):
    """The text of `main` begins on line 6."""
    module = compiled(glsl(DECLARATIONS, main, width=64), "-g")
    return rrlab.check(shader_launch(module, [np.zeros(64, np.uint32)]), progress=False)


@pytest.mark.parametrize(
    ("main", "kind", "severity", "words"),
    [
        ("o[i] = 7 / i;", "undefined result", "error", "divides by zero.* 4 bytes from o.0., stored on port.comp:6"),
        ("o[i] = 1u << i;", "undefined result", "error", "shifts by the width.* 128 bytes from o.32."),
        ("if (7 / i > 1) o[i] = 1;", "undefined result", "warning", "the branch on port.comp:6"),
        ("if (i == 9) tile[0][i] = 1;", "undefined result", "error", "outside an array.*an address"),
        ("uint sum; if (i > 0) sum = 1; o[i] = sum;", "undefined variable", "error", "reads sum, which the thread"),
        ("uint a[3]; a[0] = a[1] = 1; o[i] = a[i % 3];", "undefined variable", "error", r"reads a\[2\], which"),
        ("o[i] = tile[3][1];", "unwritten shared memory", "error", r"reads tile\[3\]\[1\], which no thread"),
        ("o[i + 1] = 1;", "out of range", "error", "binding 0 has 0x100 bytes"),
        ("if (i == 0) tile[3][1] = 1;\no[i] = tile[3][1];", "race", "error", r"tile\[3\]\[1\].* writes on port.comp:6"),
        ("if (i > 39) return;\nbarrier();", "early exit", "error", "Some threads never reach.* on port.comp:6"),
        ("if (i < 32) barrier();\nelse barrier();", "divergent barrier", "error", "barrier on port.comp:[67]"),
    ],
)
def test_a_fault_is_found(main, kind, severity, words):
    findings = check(main)
    (finding,) = findings
    assert (finding.kind, finding.severity, finding.source.file) == (kind, severity, "port.comp")
    assert re.search(words, finding.story())
    assert not re.search("PTX|CUDA|warp|card|register", repr(findings))


@pytest.mark.parametrize(
    "main",
    [
        "uint q = 7 / i; o[i] = mix(q, 0u, i == 0);",
        "uint s = 1u << i; o[i] = i < 32 ? s : 0u;",
        "uvec2 v; v.x = i; uvec2 w = v; o[i] = w.x;",
        "uint a[3]; a[i % 3] = i; uint b[3] = a; o[i] = b[i % 3];",
        "tile[i / 8][i % 8] = i; barrier(); o[i] = tile[i % 8][i / 8];",
    ],
)
def test_a_correct_shader_is_clean(main):
    findings = check(main)
    assert findings.passed
    assert not findings
