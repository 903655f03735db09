"""Shaders with every subgroup operation, a model of each in NumPy, and the recorder of what a card makes of them.

usage: python -m tests.support.subgroups prepare FILE    compiles them, which needs glslang
       python -m tests.support.subgroups record FILE     adds what an NVIDIA card's Vulkan gives
"""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tests.support.shaders import compiled, glsl, run_on_device

EXTENSIONS = " ".join(
    [f"KHR_shader_subgroup_{each}" for each in ("vote", "ballot", "shuffle", "shuffle_relative", "arithmetic")]
    + ["KHR_shader_subgroup_clustered KHR_shader_subgroup_quad EXT_shader_explicit_arithmetic_types"]
    + [f"EXT_shader_subgroup_extended_types_{each}" for each in ("int8", "int16", "int64", "float16")]
)
WIDTH, BLOCKS = 104, 4  # the last subgroup is partial, and so is its upper half
UNWRITTEN = 0xDEAD

# Each invocation's variables, from its random 64 bits `r` and its float `f`: the GLSL, and the same in NumPy.
VARIABLES = {
    "u": ("uint u = uint(r)", lambda r, f: r.astype("u4")),
    "odd": ("uint odd = uint(r) | 1u", lambda r, f: r.astype("u4") | 1),
    "s": ("int s = int(r)", lambda r, f: r.astype("i4")),
    "p": ("bool p = (r & 0x70u) != 0u", lambda r, f: r & 0x70 != 0),
    "q": ("bool q = (r & 0x700u) == 0u", lambda r, f: r & 0x700 == 0),
    "u8": ("uint8_t u8 = uint8_t(r)", lambda r, f: r.astype("u1")),
    "s16": ("int16_t s16 = int16_t(r)", lambda r, f: r.astype("i2")),
    "u64": ("uint64_t u64 = r", lambda r, f: r),
    "f32": ("float f32 = f", lambda r, f: f),
    "f16": ("float16_t f16 = uint16BitsToHalf(uint16_t(r & 0x87FFu | 0x3800u))", lambda r, f: _half(r)),
    "f64": ("double f64 = double(f) * 1.1LF", lambda r, f: f.astype("f8") * 1.1),
}
_AS_BITS = {
    "s": "uint({})",
    "s16": "uint16_t({})",
    "f16": "halfBitsToUint16({})",
    "f32": "floatBitsToUint({})",
    "f64": "doubleBitsToUint64({})",
}


def _half(r):
    return (r & 0x87FF | 0x3800).astype("u2").view("f2")


class Subgroup(NamedTuple):
    size: int
    active: list[int]
    values: dict[str, np.ndarray]  # by lane

    def read(self, name, lane):
        """None where Vulkan leaves it undefined."""
        return self.values[name][lane] if lane in self.active else None

    def ballot(self, name):
        return sum(1 << lane for lane in self.active if self.values[name][lane])


class Case(NamedTuple):
    expression: str
    model: Callable  # of a Subgroup and a lane
    like: str = "u"  # the variable whose type it has


def _moves(name, rotates):
    def reading(expression, source):
        return Case(expression, lambda group, lane: group.read(name, source(group, lane)), name)

    yield reading(f"subgroupBroadcastFirst({name})", lambda group, lane: group.active[0])
    yield reading(f"subgroupShuffleXor({name}, 1u)", lambda group, lane: lane ^ 1)
    yield reading(
        f"subgroupShuffle({name}, (u >> 20) % gl_SubgroupSize)",
        lambda group, lane: (int(group.values["u"][lane]) >> 20) % group.size,
    )
    if name != "u":
        return
    yield reading("subgroupBroadcast(u, 5u)", lambda group, lane: 5)
    yield reading("subgroupShuffleXor(uvec3(1, 2, u), gl_SubgroupSize / 2u).z", lambda g, lane: lane ^ g.size // 2)
    yield reading("subgroupShuffleUp(u, 3u)", lambda group, lane: lane - 3)
    yield reading("subgroupShuffleDown(u, 3u)", lambda group, lane: lane + 3)
    yield reading("subgroupQuadBroadcast(u, 2u)", lambda group, lane: lane // 4 * 4 + 2)
    for direction, partners in {"Horizontal": "1032", "Vertical": "2301", "Diagonal": "3210"}.items():
        yield reading(f"subgroupQuadSwap{direction}(u)", lambda _, lane, to=partners: lane // 4 * 4 + int(to[lane % 4]))
    if rotates:
        yield reading("subgroupRotate(u, 7u)", lambda group, lane: (lane + 7) % group.size)
        yield reading("subgroupClusteredRotate(u, 3u, 8u)", lambda group, lane: lane // 8 * 8 + (lane + 3) % 8)
        yield reading("readInvocationARB(u, 6u)", lambda group, lane: 6)
        yield reading("readFirstInvocationARB(u)", lambda group, lane: group.active[0])


def _votes(older):
    def bits(group, lane, stop=None):
        return int(group.values["u64"][lane]) % (1 << (group.size if stop is None else stop))

    def all_equal(group, lane):
        return len({bool(group.values["p"][each]) for each in group.active}) == 1

    yield Case("subgroupElect()", lambda group, lane: lane == group.active[0])
    for every, some, alike in [("subgroupAll", "subgroupAny", "subgroupAllEqual"), *older]:
        yield Case(f"{every}(p)", lambda group, lane: all(group.values["p"][group.active]))
        yield Case(f"{some}(q)", lambda group, lane: any(group.values["q"][group.active]))
        yield Case(f"{alike}(p)", all_equal)
    yield Case("subgroupAllEqual(vec2(uintBitsToFloat(u << 31), p))", all_equal)
    yield Case("pack64(subgroupBallot(p).xy)", lambda group, lane: group.ballot("p"))
    yield Case("pack64(subgroupBallot(p).zw)", lambda group, lane: 0)
    if older:
        yield Case("ballotARB(p)", lambda group, lane: group.ballot("p"))
    yield Case("subgroupInverseBallot(subgroupBallot(q))", lambda group, lane: bool(group.values["q"][lane]))
    own = "uvec4(unpack32(r), ~0u, ~0u)"
    yield Case(
        f"subgroupBallotBitExtract({own}, gl_SubgroupSize - 2u)", lambda g, lane: bits(g, lane) >> g.size - 2 & 1
    )
    yield Case(f"subgroupBallotBitCount({own})", lambda group, lane: bits(group, lane).bit_count())
    yield Case(f"subgroupBallotInclusiveBitCount({own})", lambda group, lane: bits(group, lane, lane + 1).bit_count())
    yield Case(f"subgroupBallotExclusiveBitCount({own})", lambda group, lane: bits(group, lane, lane).bit_count())
    yield Case("subgroupBallotFindLSB(subgroupBallot(true))", lambda group, lane: group.active[0])
    yield Case("subgroupBallotFindMSB(subgroupBallot(true))", lambda group, lane: group.active[-1])
    yield Case(f"subgroupBallotFindMSB({own})", lambda group, lane: bits(group, lane).bit_length() - 1)


_FUNCTIONS = {"Add": np.add, "Mul": np.multiply, "Min": np.minimum, "Max": np.maximum}
_FUNCTIONS |= {"And": np.bitwise_and, "Or": np.bitwise_or, "Xor": np.bitwise_xor}


def _identity(operation, dtype):
    if operation not in ("Min", "Max"):
        return np.array({"Mul": 1, "And": -1}.get(operation, 0)).astype(dtype)[()]
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return dtype.type(highest if operation == "Min" else lowest)


def _combination(operation, name, span):
    """`span` is "", "Inclusive", "Exclusive", or the size of a cluster."""
    function = _FUNCTIONS[operation]

    def model(group, lane):
        values = group.values[name]
        if isinstance(span, int):
            lanes = range(lane // span * span, lane // span * span + span)
        else:
            lanes = range({"": group.size, "Inclusive": lane + 1, "Exclusive": lane}[span])
        terms = [values[each] for each in lanes if each in group.active] or [_identity(operation, values.dtype)]
        while len(terms) > 1:  # pairs of neighbours, from the top
            odd = len(terms) % 2
            terms = [*terms[:odd], *map(function, terms[odd::2], terms[odd + 1 :: 2])]
        return terms[0]

    call = f"Clustered{operation}({name}, {span}u)" if isinstance(span, int) else f"{span}{operation}({name})"
    return Case(f"subgroup{call}", model, name)


def _combinations(pairs, spans):
    return [_combination(*pair.split(":"), span) for pair in pairs.split() for span in spans]


_SPANS = ("", "Inclusive", "Exclusive", 4)
_OLDER = [("allInvocationsARB", "anyInvocationARB", "allInvocationsEqualARB")]
_NEWER_AND_OLDER = "KHR_shader_subgroup_rotate ARB_shader_ballot ARB_shader_group_vote"

FAMILIES = {
    "votes": list(_votes(_OLDER)),
    "moves": [case for name in ("u", "p", "u8", "f16", "f64") for case in _moves(name, rotates=True)],
    "sums": _combinations("Add:u Add:f32", (*_SPANS, 1, 16)) + _combinations("Min:s Max:f32 Xor:p", _SPANS[::2]),
    "integers": _combinations("Mul:odd Min:u Max:u Max:s And:u Or:u Xor:u And:p Or:q Add:u8 Min:s16 Mul:u64", _SPANS),
    "floats": _combinations("Mul:f32 Min:f32 Add:f16 Max:f16 Add:f64 Min:f64", _SPANS),
}
# What needs no more than 8 lanes, and no extension that Debian 12's lavapipe lacks.
IN_QUADS = [case for case in _moves("u", rotates=False) if "Quad" in case.expression or "1u)" in case.expression]


def shader(cases, width=WIDTH, extensions=_NEWER_AND_OLDER):
    declarations = """
        layout(binding = 0) readonly buffer R { uint64_t random[]; };
        layout(binding = 1) readonly buffer F { float floats[]; };
        layout(binding = 2) readonly buffer A { uint takes_part[]; };
        layout(binding = 3) buffer O { uint64_t results[]; };"""
    lines = ["uint64_t r = random[i]; float f = floats[i];", *(f"{text};" for text, _ in VARIABLES.values())]
    lines.append("if (takes_part[i] != 0u) {")
    for number, case in enumerate(cases):
        bits = _AS_BITS.get(case.like, "{}").format(case.expression)
        lines.append(f"results[{number}u * gl_NumWorkGroups.x * {width}u + i] = uint64_t({bits});")
    return compiled(glsl(declarations, "\n".join([*lines, "}"]), width=width, extensions=f"{EXTENSIONS} {extensions}"))


def arrays(count, width=WIDTH):
    """The blocks have all invocations, most, a few, and those of every other warp."""
    random, threads = np.random.RandomState(0), np.arange(width)  # whose stream never changes
    bits = random.randint(0, 1 << 64, (BLOCKS, width), np.uint64)
    floats = (random.uniform(0.5, 2, bits.shape) * random.choice([-1, 1], bits.shape)).astype("f4")
    takes_part = [threads >= 0, random.rand(width) < 0.8, random.rand(width) < 0.15, threads // 32 % 3 == 1]
    return [bits, floats, np.array(takes_part, "u4"), np.full((count, *bits.shape), UNWRITTEN, "u8")]


def modelled(cases, size, width=WIDTH):
    """The results, and where they are defined."""
    bits, floats, takes_part, results = arrays(len(cases), width)
    is_defined = np.ones(results.shape, bool)
    for block in range(BLOCKS):
        for first in range(0, width, size):
            place = block, slice(first, first + size)
            values = {name: function(bits[place], floats[place]) for name, (_, function) in VARIABLES.items()}
            group = Subgroup(size, np.flatnonzero(takes_part[place]).tolist(), values)
            for number, case in enumerate(cases):
                for lane in group.active:
                    if (value := case.model(group, lane)) is None:
                        is_defined[number, block, first + lane] = False
                    else:
                        value = value.view(f"u{value.itemsize}") if isinstance(value, np.generic) else value
                        results[number, block, first + lane] = value
    return results, is_defined


# Each `note` mixes who is there into `seen`. Whole warps leave, skip and loop on as `w` says, and lanes as `u` does.
_WINDING = """
    #version 460
    #extension GL_KHR_shader_subgroup_arithmetic : require
    #extension GL_EXT_maximal_reconvergence : require
    layout(local_size_x = 104) in;
    layout(binding = 0) readonly buffer R { uvec2 choices[]; };
    layout(binding = 1) buffer O { uint seen[]; };
    uint i = gl_GlobalInvocationID.x;
    void note(uint place) { seen[i] = seen[i] * 31u + subgroupAdd(i * i + place); }
    void early(bool leaves) { if (leaves) { note(1u); return; } note(2u); }
    void main() [[maximally_reconverges]] {
        uint u = choices[i].x, w = choices[i].y;
        if ((w & 1u) != 0u) note(3u); else if ((u & 1u) != 0u) note(4u);
        for (uint k = 0u; k < (w >> 1 & 3u) + (u >> 1 & 1u); k++) {
            if ((w >> 8 + k & 1u) != 0u) continue;
            note(5u);
            if ((u >> 8 + 2u * k & 3u) == 0u) { note(6u); break; }
            uint j = 0u;
            do early((u >> 16 + j & 1u) != 0u); while (j++ < (w >> 16 + k & 1u));
            if ((w >> 20 + 2u * k & 3u) == 0u) return;
        }
        note(7u);
        if ((w >> 3 & 3u) == 0u || (u >> 3 & 7u) == 0u) return;
        note(8u);
    }"""
WINDING_BLOCKS = 24


def winding_shader(*flags):
    return compiled(_WINDING.strip(), *flags)


def winding_arrays():
    random = np.random.RandomState(1)
    by_lane, by_warp = random.randint(0, 1 << 32, (2, WINDING_BLOCKS, WIDTH), np.uint32)
    return [np.stack([by_lane, by_warp[:, np.arange(WIDTH) // 32]], axis=-1), np.zeros_like(by_lane)]


def winding_modelled(size):
    choices, seen = winding_arrays()
    numbers = np.arange(seen.size, dtype="u4").reshape(seen.shape)
    for block in range(WINDING_BLOCKS):
        for first in range(0, WIDTH, size):
            place = block, slice(first, first + size)
            _wind(numbers[place], *choices[place].T, seen[place])
    return seen


def _wind(i, u, w, seen):
    """One subgroup, with a mask for each construct."""

    def note(mask, place):
        seen[mask] = seen[mask] * 31 + (i * i + place)[mask].sum(dtype="u4")

    note(w & 1 != 0, 3)
    note((w & 1 == 0) & (u & 1 != 0), 4)
    alive, looping = np.ones((2, len(i)), bool)
    for k in range(4):
        looping &= alive & (k < (w >> 1 & 3) + (u >> 1 & 1))
        body = looping & (w >> 8 + k & 1 == 0)
        note(body, 5)
        breaks = body & (u >> 8 + 2 * k & 3 == 0)
        note(breaks, 6)
        looping, body = looping & ~breaks, body & ~breaks
        for j, inner in enumerate([body, body & (w >> 16 + k & 1 != 0)]):
            note(inner & (u >> 16 + j & 1 != 0), 1)
            note(inner & (u >> 16 + j & 1 == 0), 2)
        alive &= ~(body & (w >> 20 + 2 * k & 3 == 0))
    note(alive, 7)
    note(alive & (w >> 3 & 3 != 0) & (u >> 3 & 7 != 0), 8)


def prepare():
    modules = {name: shader(cases) for name, cases in FAMILIES.items()} | {"winding": winding_shader()}
    return {f"{name}.module": np.frombuffer(module, "u1") for name, module in modules.items()}


def record(held):
    runs = {name: (arrays(len(cases)), BLOCKS) for name, cases in FAMILIES.items()}
    runs["winding"] = winding_arrays(), WINDING_BLOCKS
    return held | {
        name: run_on_device(held[f"{name}.module"].tobytes(), *run, device="NVIDIA")[-1] for name, run in runs.items()
    }


if __name__ == "__main__":
    action, file = sys.argv[1:]
    np.savez_compressed(file, **(prepare() if action == "prepare" else record(dict(np.load(file)))))
