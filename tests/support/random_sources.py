"""Random CUDA programs that have no races and nothing undefined, so that every chip must give the same bytes.

A value is *uniform* if a whole block has the same, which is what a Radeon's scalar instructions compute.
"""

import math
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

_PRELUDE = Path(__file__).parents[1] / "data" / "oracle" / "random.h"
_INTEGERS = {f"{sign}int{bits}_t": bits for bits in (8, 16, 32, 64) for sign in ("u", "")}
_FLOATS = {"half": "uint16_t", "float": "uint32_t", "double": "uint64_t"}
_SCALARS = [*_INTEGERS, *_FLOATS]
_PAIRS = ["half_x2", "float_x2", "int16_t_x2", "uint16_t_x2"]
_TYPES = [*_SCALARS, *_PAIRS, "uint32_t", "int32_t", "float", "float", "half"]
_FIELDS = ["uint64_t", "int64_t", "double", "uint32_t", "int32_t", "float"]
_FIELDS += ["uint16_t", "int16_t", "half", "uint8_t", "int8_t"]
_INPUTS, _RECORDS, _CELLS = 256, 48, 4
_BLOCKS = [(32, 1, 1), (64, 1, 1), (45, 1, 1), (7, 1, 1), (100, 1, 1), (8, 8, 1), (5, 7, 1), (4, 3, 6), (32, 1, 2)]
_GRIDS = [(1, 1, 1), (5, 1, 1), (2, 3, 1), (2, 2, 2), (1, 2, 3)]
_ATOMICS = ["Add", "Sub", "Min", "Max", "And", "Or", "Xor"]

# In a form, A, B and C are operands of the result's type T, and N is its width.
_INTEGER_FORMS = [
    *(f"A {operator} B" for operator in "+-*&|^+-*"),
    *("~A", "-A", "A * B + C", "A + B + C", "A & B | ~A & C", "A & ~B", "~(A ^ B)", "A < 0 ? -A : A"),
    *("quotient<T>(A, B)", "rest<T>(A, B)", "A / 7", "A % 10", "min(A, B)", "max(A, B)", "min(max(A, B), C)"),
    *("uint64_t(A) << (B & N - 1)", "A >> (B & N - 1)", "A >> 3 & 31", "(A & 0xfff) * (B & 0x7ff) + C", "A * 4 + B"),
    *("__builtin_rotateleftN(A, B)", "__builtin_bitreverseN(A)", "__popcll(A)", "__clz(A)", "__clzll(A)", "__ffs(A)"),
    *("__ffsll(A)", "__mulhi(A, B)", "__umulhi(A, B)", "__umul64hi(A, B)", "__funnelshift_r(A, B, C)"),
    *("__byte_perm(A, B, 0x6104)", "__builtin_bswap32(A)", "(A < B) + C"),
]
_SATURATING_FORMS = ["__builtin_elementwise_add_sat(A, B)", "__builtin_elementwise_sub_sat(A, B)"]
_INTEGER_PAIR_FORMS = [
    *(f"A {operator} B" for operator in "+-*&^"),
    *("A * B + C", "A << (B & 15)", "A >> (B & 15)", "A.yx - B"),
    *("__builtin_elementwise_min(A, B)", "__builtin_elementwise_max(A, B)", *_SATURATING_FORMS),
]
_FLOAT_FORMS = [
    *("A + B", "A - B", "A * B", "-A", "A * B + C", "__builtin_elementwise_fma(A, B, C)", "A * T(2)"),
    *("__builtin_elementwise_fma(-A, B, -C)", "__builtin_elementwise_abs(A) * B"),
    *(f"__builtin_elementwise_{name}(A)" for name in ("floor", "ceil", "trunc", "rint")),
    # Adding zero hides which of two zeros is the smaller.
    *(f"__builtin_elementwise_{name}(A, B) + T(0)" for name in ("min", "max")),
    "__builtin_elementwise_min(__builtin_elementwise_max(A, T(0)), T(1)) + T(0)",
    "__builtin_elementwise_max(__builtin_elementwise_min(A, B), C) + T(0)",
]
# A Radeon's quotient of halves is not exactly rounded.
_WIDE_FLOAT_FORMS = ["A / B", "1 / A", "__builtin_elementwise_sqrt(A)", "__builtin_elementwise_copysign(A, one_nan(B))"]


class Variable(NamedTuple):
    type: str
    name: str
    is_uniform: bool = False


class RandomSource:
    """The kernel `test` in `text`. It folds values into a row of records for each thread: its last argument."""

    def __init__(self, seed, statements=14):
        self._seed, self._rng = seed, random.Random(seed)
        self.grid, self.block = self._rng.choice(_GRIDS), self._rng.choice(_BLOCKS)
        self._threads, self._names, self._records = math.prod(self.block), 0, 0
        self._variables, self._arrays, self._functions = [], [], []
        self._result, self._operand = self._rng.choices(_TYPES, k=2)
        self._cell = self._rng.choice(["uint32_t", "int32_t", "uint64_t", "int64_t"])
        functions = [self._function(name) for name in ("first", "second")]
        self.text = "\n".join([_PRELUDE.read_text(encoding="utf-8"), *functions, self._kernel(statements)])

    def arguments(self):
        rng = np.random.default_rng(self._seed)
        inputs = np.zeros(
            _INPUTS, np.dtype([(name, name.removesuffix("_t").replace("float", "f4")) for name in _FIELDS], align=True)
        )
        for name in _FIELDS:
            inputs[name] = _awkward_values(rng, inputs.dtype[name])
        cells = rng.integers(1 << 63, size=(len(_ATOMICS), _CELLS), dtype=np.uint64)
        records = np.zeros((math.prod(self.grid) * self._threads, _RECORDS), np.uint64)
        return [inputs.view(np.uint8), cells, np.zeros(_CELLS, np.float32), records]

    def _function(self, name):
        self._variables = [
            Variable(self._operand, "operand"),
            Variable("uint32_t", "id"),
            Variable(self._cell, "place[0]"),
        ]
        self._arrays = []
        body = [*self._declarations(3, uniform=0), self._statements(2, depth=1), self._expression(self._result, 2)]
        self._functions.append(name)
        parameters = f"const Inputs *in, uint64_t *records, uint32_t id, {self._operand} operand, {self._cell} *place"
        return "\n".join(
            [
                f"__device__ __attribute__((noinline)) {self._result} {name}({parameters}) {{",
                *body[:-1],
                f"return {body[-1]};\n}}",
            ]
        )

    def _kernel(self, statements):
        """`members` avoids `~0u >> 32 - lanes`, of which clang 19 makes a v_bfe_u32 that is wrong for 32 lanes."""
        self._variables, self._arrays = [], []
        table = ", ".join(str(self._rng.getrandbits(16)) for _ in range(11))
        start = f"""
__constant__ const uint16_t table[] = {{{table}}};
extern "C" __global__ void test(const Inputs *__restrict__ in, {self._cell} *cells, float *sums, uint64_t *records) {{
const uint32_t threads = blockDim.x * blockDim.y * blockDim.z;
const uint32_t thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
const uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x, id = block * threads + thread;
const uint32_t lanes = min(threads - thread / 32 * 32, 32u), members = (1ull << lanes) - 1;
__shared__ {self._cell} own[{self._threads}];
{self._cell} local = id;
own[thread] = gridDim.z;
records += id * {_RECORDS};"""
        self._variables = [Variable(self._cell, "local"), Variable(self._cell, "own[thread]")]
        body = [*self._declarations(9, uniform=5), self._array(), self._array()]
        self._arrays.append(("uint16_t", "table", 11))
        body += [
            self._statements(statements, depth=0, is_uniform=True),
            f"if ({self._condition(1)} && id % 3 == 0) return;",
        ]
        return "\n".join([start, *body, *(self._note(each.name) for each in self._variables), "}\n"])

    def _name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def _note(self, value):
        self._records += 1
        return f"note(records[{self._records % _RECORDS}], {value});"

    def _declarations(self, count, uniform):
        for number in range(count + uniform):
            kind, is_uniform = self._rng.choice(_TYPES), number < uniform
            variable = Variable(kind, self._name("v"), is_uniform)
            yield f"{kind} {variable.name} = {self._input(kind, is_uniform)};"
            self._variables.append(variable)

    def _array(self):
        kind, name, length = self._rng.choice(_SCALARS), self._name("a"), self._rng.choice([3, 4, 8, 13, 40])
        self._arrays.append((kind, name, length))
        return (
            f"{kind} {name}[{length}]; for (int i = 0; i < {length}; i++) {name}[i] = in[(id + i) % {_INPUTS}].{kind}_;"
        )

    # Statements. Threads meet only where the whole block is, which is what `is_uniform` says.

    def _statements(self, count, depth, is_uniform=False):
        makers = (
            [self._assignment] * 3 + [self._observation] * 2 + [self._branch, self._loop, self._switch] * (depth < 2)
        )
        makers += [self._store, self._call, self._global_atomic] * bool(self._arrays)
        makers += [self._shuffle, self._vote, self._exchange, self._shared_atomic] * is_uniform
        return "\n".join(self._rng.choice(makers)(depth, is_uniform) for _ in range(count))

    def _target(self, is_uniform=False):
        return self._rng.choice(
            [each for each in self._variables if each.name != "id" and (is_uniform or not each.is_uniform)]
        )

    def _assignment(self, depth, is_uniform):
        target = self._target(is_uniform)
        return f"{target.name} = {self._expression(target.type, 2, target.is_uniform)}; {self._note(target.name)}"

    def _observation(self, depth, is_uniform):
        return self._note(
            self._expression(self._rng.choice(_TYPES), 2, self._rng.random() < 0.4 and bool(self._arrays))
        )

    def _branch(self, depth, is_uniform):
        is_uniform = is_uniform and self._rng.random() < 0.3
        taken, other = (self._statements(self._rng.randint(1, 2), depth + 1, is_uniform) for _ in range(2))
        return f"if ({self._condition(1, is_uniform)}) {{\n{taken}\n}} else {{\n{other}\n}}"

    def _loop(self, depth, is_uniform):
        is_uniform, counter = is_uniform and self._rng.random() < 0.4, self._name("i")
        bound = self._expression("uint32_t", 1, is_uniform)
        leave = f"if ({self._condition(0, is_uniform)} && {counter} % 2) {self._rng.choice(['break', 'continue'])};"
        before, after = (self._statements(1, depth + 1, is_uniform) for _ in range(2))
        return f"for (uint32_t {counter} = {bound} % 6; {counter}--;) {{\n{before}\n{leave}\n{after}\n}}"

    def _switch(self, depth, is_uniform):
        is_uniform = is_uniform and self._rng.random() < 0.3
        labels = [*(f"case {each}" for each in self._rng.sample(range(6), 3)), "default"]
        cases = [
            f"{label}: {{\n{self._statements(1, 2, is_uniform)}\n}} {self._rng.choice(['break;', 'break;', ''])}"
            for label in labels
        ]
        return "\n".join([f"switch ({self._expression('uint32_t', 1, is_uniform)} % 6) {{", *cases, "}"])

    def _store(self, depth, is_uniform):
        kind, name, length = self._rng.choice(self._arrays[:2])
        index = self._expression("uint32_t", 0, self._rng.random() < 0.4)
        return f"{name}[{index} % {length}] = {self._expression(kind, 1)}; {self._note(f'{name}[id % {length}]')}"

    def _call(self, depth, is_uniform):
        function = self._rng.choice([*self._functions, f"({self._condition(0)} ? first : second)"])
        place = self._rng.choice(["&local", "own + thread", "id % 2 ? &local : own + thread"])
        result, operand = self._name("r"), self._expression(self._operand, 1)
        return f"auto {result} = {function}(in, records, id, {operand}, {place}); {self._note(result)}"

    def _global_atomic(self, depth, is_uniform):
        number = self._rng.randrange(len(_ATOMICS) + 2)
        index = self._expression("uint32_t", 0, self._rng.random() < 0.5)
        if number < len(_ATOMICS):  # each has cells of its own, so their order does not matter
            place = f"cells + {number * _CELLS} + {index} % {_CELLS}"
            return f"atomic{_ATOMICS[number]}({place}, {self._expression(self._cell, 1)});"
        if number == len(_ATOMICS):
            return f"atomicAdd(sums + {index} % {_CELLS}, {self._expression('int8_t', 1)});"
        name, old = self._rng.choice([*_ATOMICS, "Exch", "CAS"]), self._name("r")
        place = self._rng.choice(["own + thread", f"({self._cell} *)records"])
        values = [self._expression(self._cell, 0) for _ in range(2 if name == "CAS" else 1)]
        return f"auto {old} = atomic{name}({place}, {', '.join(values)}); {self._note(old)}"

    def _shared_atomic(self, depth, is_uniform):
        name, kind = self._name("s"), self._rng.choice(["uint32_t", "int32_t", "uint64_t", "int64_t"])
        place = f"{name} + {self._expression('uint32_t', 0, self._rng.random() < 0.5)} % 3"
        return f"""__shared__ {kind} {name}[3];
if (thread < 3) {name}[thread] = {self._expression(kind, 0)};
__syncthreads();
if ({self._condition(0)}) atomic{self._rng.choice(_ATOMICS)}({place}, {self._expression(kind, 1)});
__syncthreads();
{self._note(f"{name}[thread % 3]")}
__syncthreads();"""

    def _exchange(self, depth, is_uniform):
        name, target = self._name("s"), self._target()
        return f"""__shared__ {target.type} {name}[{self._threads}];
{name}[thread] = {self._expression(target.type, 1)};
__syncthreads();
{target.name} = {name}[{self._expression("uint32_t", 0)} % threads]; {self._note(target.name)}
__syncthreads();"""

    def _shuffle(self, depth, is_uniform):
        target = self._target()
        forms = [("", f"{self._expression('uint32_t', 0)} % lanes"), ("", "0"), ("_up", str(self._rng.randint(1, 9)))]
        if self._threads % 32 == 0:
            forms += [("_xor", str(self._rng.randint(1, 31))), ("_down", "3, 16"), ("", "5, 8")]
        kind, lane = self._rng.choice(forms)
        value = self._expression(target.type, 1)
        return f"{target.name} = __shfl{kind}_sync(members, {value}, {lane}); {self._note(target.name)}"

    def _vote(self, depth, is_uniform):
        """Those who vote yes then vote and shuffle among themselves."""
        votes = self._name("m")
        return f"""uint32_t {votes} = __ballot_sync(members, {self._condition(1)}); {self._note(votes)}
if ({votes} >> thread % 32 & 1) {{
{self._note(f"__ballot_sync({votes}, {self._condition(0)})")}
{self._note(f"__shfl_sync({votes}, {self._expression('uint32_t', 1)}, __ffs({votes}) - 1)")}
}}"""

    # Expressions

    def _condition(self, depth, is_uniform=False):
        kind = self._rng.choice(_SCALARS)
        left, right = self._input(kind, is_uniform), self._expression(kind, depth, is_uniform)
        relation = self._rng.choice(["<", "<=", ">", ">=", "<", ">", "==", "!="])
        test = f"{self._rng.choice(['', '!'])}({left} {relation} {right})"
        if depth and self._rng.random() < 0.3:
            return f"({test} {self._rng.choice(['&&', '||', '^'])} {self._condition(depth - 1, is_uniform)})"
        return test

    def _expression(self, kind, depth, is_uniform=False):
        """Of exactly that type."""
        chance = self._rng.random()
        if depth == 0:
            return self._leaf(kind, is_uniform)
        if chance < 0.1:
            taken, other = (self._expression(kind, depth - 1, is_uniform) for _ in range(2))
            return f"({self._condition(depth - 1, is_uniform)} ? {taken} : {other})"
        if chance < 0.3:
            return self._conversion(kind, depth, is_uniform)
        form = self._rng.choice(_forms(kind))
        replaced = {letter: self._expression(kind, depth - 1, is_uniform) for letter in "ABC" if letter in form}
        return f"{kind}({form.translate(str.maketrans(replaced | {'T': kind, 'N': str(_INTEGERS.get(kind))}))})"

    def _conversion(self, kind, depth, is_uniform):
        if kind in _PAIRS:
            x, y = (self._expression(kind.removesuffix("_x2"), depth - 1, is_uniform) for _ in range(2))
            return f"{kind}{{{x}, {y}}}"
        source = self._rng.choice(_TYPES)
        value = self._expression(source, depth - 1, is_uniform)
        if source in _PAIRS:
            source = source.removesuffix("_x2")
            value = f"{source}({value}.{self._rng.choice('xy')})"
        if kind in _FLOATS and source in _INTEGERS and self._rng.random() < 0.2:
            return f"one_nan(__builtin_bit_cast({kind}, {_FLOATS[kind]}({value})))"
        if kind in _FLOATS or source in _INTEGERS:
            return f"{kind}({value})"
        if self._rng.random() < 0.2:
            return f"{kind}(bits({value}))"
        limit = min(0.49 * 2.0 ** _INTEGERS[kind], 6e4 if source == "half" else math.inf)
        return f"{kind}(within<{source}>({value}, {0 if kind.startswith('u') else -limit}, {limit}))"

    def _leaf(self, kind, is_uniform):
        chance = self._rng.random()
        variables = [each.name for each in self._variables if each.type == kind and (each.is_uniform or not is_uniform)]
        arrays = [each for each in self._arrays if each[0] == kind and not is_uniform]
        if chance < 0.15 and kind in _INTEGERS:
            return f"{kind}({self._rng.choice([1, 2, 7, 64, 255, -1, -16, 0x8000, self._rng.getrandbits(63)])}ll)"
        if chance < 0.15 and kind in _FLOATS:
            return f"{kind}({self._rng.choice([0.5, -1.0, 4.0, 0.15915494, 3.0, -0.0, self._rng.uniform(-9, 9)])})"
        if chance < 0.4 and arrays:
            _, name, length = self._rng.choice(arrays)
            return f"{name}[{self._input('uint8_t', self._rng.random() < 0.3)} % {length}]"
        return self._rng.choice(variables) if chance < 0.7 and variables else self._input(kind, is_uniform)

    def _input(self, kind, is_uniform):
        if kind in _PAIRS:
            x, y = (self._input(kind.removesuffix("_x2"), is_uniform) for _ in range(2))
            return f"{kind}{{{x}, {y}}}"
        return f"in[({'block' if is_uniform else 'id'} + {self._rng.randrange(6) * 37}) % {_INPUTS}].{kind}_"


def _forms(kind):
    if kind in _INTEGERS:
        return _INTEGER_FORMS + _SATURATING_FORMS
    if "int" in kind:
        return _INTEGER_PAIR_FORMS
    return _FLOAT_FORMS + {
        "float": _WIDE_FLOAT_FORMS * 2,
        "double": _WIDE_FLOAT_FORMS * 2,
        "half_x2": ["A.yx * B.xx"],
    }.get(kind, [])


def _awkward_values(rng, dtype):
    """Of all sizes, with the edges of the type among them."""
    anything = np.frombuffer(rng.bytes(_INPUTS * dtype.itemsize), dtype)
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        edges = [0, -0.0, 1, -0.5, 2.5, np.inf, -np.inf, np.nan, limits.max, limits.tiny, -limits.smallest_subnormal]
        anything = np.where(np.isnan(anything), dtype.type(1), anything)
        usual = (rng.standard_normal(_INPUTS) * 2.0 ** rng.integers(-4, 8, _INPUTS)).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        edges = [0, 1, 2, 31, 32, limits.min, limits.max, limits.max // 2 + 1]
        usual = anything >> rng.integers(8 * dtype.itemsize, size=_INPUTS).astype(dtype)
    return np.choose(
        rng.choice(3, _INPUTS, p=[0.65, 0.2, 0.15]), [usual, anything, rng.choice(np.array(edges, dtype), _INPUTS)]
    )
