"""Random floating-point kernels k(in, out) for one warp, which give the assembler every chance to contract and fold."""

import random

import ml_dtypes
import numpy as np

TYPES = {
    "f32": np.float32,
    "f64": np.float64,
    "f16": np.float16,
    "f16x2": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "bf16x2": ml_dtypes.bfloat16,
}
# Each shape may also have what those before it have.
SHAPES = ("straight", "constants", "guards", "branches", "loops")
LANES, INPUTS, OUTPUTS = 32, 8, 16
OUTPUT_BYTES = LANES * OUTPUTS * 8


def operands(type_name):
    """Each lane's values, near 1 and in cells of 8 bytes."""
    rng, dtype = np.random.default_rng(0), np.dtype(TYPES[type_name])
    count = LANES * INPUTS * 8 // dtype.itemsize
    return (rng.uniform(0.5, 1.5, count) * rng.choice([-1, 1], count)).astype(dtype).view(np.uint8)


def kernel(type_name, shape, seed):
    return _Writer(type_name, shape, random.Random(f"{type_name} {shape} {seed}")).text()


class _Writer:
    def __init__(self, type_name, shape, rng):
        self.type, self.rng, self.shapes = type_name, rng, SHAPES[: SHAPES.index(shape) + 1]
        self.packed = 2 if type_name.endswith("x2") else 1
        self.width = 8 * np.dtype(TYPES[type_name]).itemsize * self.packed
        self.ftz = rng.choice([0, 0, 0, 0.5, 1]) if type_name in ("f32", "f16", "f16x2") else 0
        self.lines, self.registers, self.stores, self.labels = [], INPUTS, 0, 0
        self.defined = [f"v{number}" for number in range(INPUTS)]
        self.unread = []

    def text(self):
        self.statements(self.rng.randint(6, 24), depth=0)
        for register in self.unread[-(OUTPUTS - self.stores) :]:
            self.store(register)
        loads = [f"ld.global.b{self.width} v{number}, [i+{8 * number}];" for number in range(INPUTS)]
        opening = [
            ".version 8.7\n.target sm_90\n.address_size 64\n.visible .entry k(.param .u64 in, .param .u64 out) {",
            f".reg .b{self.width} v<{self.registers}>; .reg .b64 i, o; .reg .b32 t, n<3>; .reg .pred p<3>, again;",
            "ld.param.u64 i, [in]; ld.param.u64 o, [out]; mov.u32 t, %tid.x;",
            f"mad.wide.u32 i, t, {8 * INPUTS}, i; mad.wide.u32 o, t, {8 * OUTPUTS}, o;",
            *(f"and.b32 n0, t, {1 << bit}; setp.ne.u32 p{bit}, n0, 0;" for bit in range(3)),
        ]
        return "\n".join([*opening, *loads, *self.lines, "ret;\n}"])

    def statements(self, count, depth):
        for _ in range(count):
            draw = self.rng.random()
            if draw < 0.1 and depth < 2 and "branches" in self.shapes:
                self.region(depth + 1)
            elif draw > 0.94 and self.stores < OUTPUTS // 2:
                self.store(self.source(), self.guard())
            else:
                self.arithmetic(depth)

    def region(self, depth):
        self.labels += 1
        label, outer = f"L{self.labels}", list(self.defined)
        if "loops" in self.shapes and self.rng.random() < 0.6:
            self.lines += [f"shr.u32 n{depth}, t, 2;", f"{label}:"]
            self.statements(self.rng.randint(2, 6), depth)
            self.lines.append(f"sub.s32 n{depth}, n{depth}, 1; setp.gt.s32 again, n{depth}, 0; @again bra {label};")
            return
        self.lines.append(f"@p{self.rng.randrange(3)} bra {label};")
        self.statements(self.rng.randint(2, 6), depth)
        self.leave(outer)
        if self.rng.random() < 0.5:
            self.lines += [f"bra {label}_end;", f"{label}:"]
            self.statements(self.rng.randint(2, 6), depth)
            self.leave(outer)
            label += "_end"
        self.lines.append(f"{label}:")

    def leave(self, outer):
        self.defined = list(outer)
        self.unread = [register for register in self.unread if register in outer]

    def arithmetic(self, depth):
        rng, is_single = self.rng, self.type == "f32"
        names = {"mul": 10, "add": 7, "sub": 4, "neg": 1.5, "mov": 1, "abs": 0.3, "fma.rn": 1, "max": 0.3}
        if is_single:
            names |= dict.fromkeys(("div.full", "div.approx", "rcp.approx", "ex2.approx", "div.rn"), 0.4)
        if "constants" in self.shapes:
            names["constant"] = 3
        (name,) = rng.choices(list(names), list(names.values()))
        if name == "constant":
            name, sources = "mov", [self.constant()]
        else:
            count = {"neg": 1, "mov": 1, "abs": 1, "rcp.approx": 1, "ex2.approx": 1, "fma.rn": 3}.get(name, 2)
            sources = [self.source() for _ in range(count)]
        if name == "mov":
            opcode = f"mov.b{self.width}"
        else:
            is_basic = name in ("mul", "add", "sub")
            opcode = name + ".rn" * (is_basic and rng.random() < 0.05) + ".ftz" * (rng.random() < self.ftz)
            opcode += ".sat" * (is_basic and is_single and rng.random() < 0.03) + f".{self.type}"
        guard = self.guard()
        self.lines.append(f"{guard}{opcode} {self.result(bool(guard), depth)}, {', '.join(sources)};")

    def guard(self):
        return f"@p{self.rng.randrange(3)} " if "guards" in self.shapes and self.rng.random() < 0.12 else ""

    def constant(self):
        value = self.rng.choice([1, -1, 2, 0.5, *(self.rng.uniform(-3, 3) for _ in range(12))])
        bits = int.from_bytes(np.full(self.packed, value, TYPES[self.type]).tobytes(), "little")
        return hex(bits)

    def source(self):
        pool = self.rng.choice([self.unread, self.unread, self.defined[-4:], self.defined, self.defined[:INPUTS]])
        register = self.rng.choice(pool or self.defined)
        if register in self.unread:
            self.unread.remove(register)
        return register

    def result(self, is_guarded, depth):
        if is_guarded or self.rng.random() < (0.4 if depth else 0.15):
            register = self.rng.choice(self.defined)
        else:
            register = f"v{self.registers}"
            self.registers += 1
            self.defined.append(register)
        self.unread += [register] * (register not in self.unread)
        return register

    def store(self, register, guard=""):
        self.lines.append(f"{guard}st.global.b{self.width} [o+{8 * self.stores}], {register};")
        self.stores += 1
