"""Shaders that work out a list of GLSL expressions for rows of operands."""

import numpy as np

from tests.support.shaders import compiled, glsl, run_on_cpu

COLUMNS = 16
_VECTORS = {"u": 0, "v": 4, "p": 8, "q": 12}
_EXTENSIONS = "EXT_shader_explicit_arithmetic_types EXT_spirv_intrinsics"
_TYPES = {"bfloat16": "bfloat16_t", "float8_e4m3fn": "floate4m3_t", "float8_e5m2": "floate5m2_t"}


def _type(dtype):
    return _TYPES.get(np.dtype(dtype).name, f"{np.dtype(dtype).name}_t")


def table_of(expressions, operands, result=None, *, declarations="", extensions=""):
    """A module, its arrays and its grid. Rows of operands, a multiple of 32, are repeated up to 16 columns.

    An expression has the types T and R of the operands and the results, the first operands as a, b and c, all as
    x(0) to x(15), and as the vectors u, v, p and q of the type V.
    """
    operands = operands.reshape(len(operands), -1)
    rows = np.ascontiguousarray(np.tile(operands, COLUMNS)[:, :COLUMNS])
    results = np.zeros((len(rows), len(expressions)), result or rows.dtype)
    head = f"""
        #define T {_type(rows.dtype)}
        #define R {_type(results.dtype)}
        #define V {rows.dtype.kind}{8 * rows.itemsize}vec4
        #define x(n) operands[{COLUMNS} * i + n]
        layout(binding = 0) buffer Operands {{ T operands[]; }};
        layout(binding = 1) buffer Results {{ R results[]; }};
    """
    vectors = (f"#define {name} V(x({n}), x({n + 1}), x({n + 2}), x({n + 3}))" for name, n in _VECTORS.items())
    lines = ["T a = x(0), b = x(1), c = x(2);", *vectors]
    lines += [f"results[{len(expressions)} * i + {n}] = R({each});" for n, each in enumerate(expressions)]
    text = glsl(head + declarations, "\n".join(lines), extensions=f"{_EXTENSIONS} {extensions}")
    return compiled(text), [rows, results], len(rows) // 32


def evaluated(expressions, operands, result=None, run=run_on_cpu, **options):
    """The results of each expression, by its text."""
    return dict(zip(expressions, run(*table_of(list(expressions), operands, result, **options))[1].T, strict=True))


def differences(found, expected):
    """For each expression whose bits differ, the first such row with both values. All NaNs are alike."""
    wrong = {}
    for text, values in found.items():
        with np.errstate(all="ignore"):
            wanted = np.asarray(expected[text]).astype(values.dtype)
            bits = f"u{values.itemsize}"
            rows = np.flatnonzero((values.view(bits) != wanted.view(bits)) & ~(np.isnan(values) & np.isnan(wanted)))
        if rows.size:
            wrong[text] = rows[0], values[rows[0]], wanted[rows[0]]
    return wrong
