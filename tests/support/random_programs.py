"""Random integer programs with branches, loops, shared memory, barriers and shuffles, and a model of them in NumPy.

They have no races, so PTX defines every bit. The model runs all threads of all blocks in step, under a mask.
"""

import random

import numpy as np

from tests.support.kernels import launch_of

_VALUES = 6  # in %r1 to %r6; the registers after them count loops
_OPERATIONS = {
    "add.u32": np.add,
    "sub.u32": np.subtract,
    "mul.lo.u32": np.multiply,
    "xor.b32": np.bitwise_xor,
    "or.b32": np.bitwise_or,
    "min.u32": np.minimum,
    "mul.hi.u32": lambda a, b: (a.astype(np.uint64) * b >> 32).astype(np.uint32),
}


class Program:
    """Each method that makes a piece returns its text, and a function of (registers, mask) that does the same."""

    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self.grid, self.block, self._labels = rng.choice([1, 5, 23]), rng.choice([32, 64, 96, 256]), 0
        self._text, self._model = self._sequence(rng.randint(6, 14), depth=0, is_uniform=True)
        self._inputs = np.random.default_rng(seed).integers(1 << 32, size=(self.grid, self.block, 8), dtype=np.uint32)

    def launch(self):
        body = f".shared .u32 tile[{self.block}]; mad.wide.u32 %rd1, %i, 32, %in; mad.wide.u32 %rd2, %i, 32, %out;"
        body += "".join(f"ld.global.u32 %r{each}, [%rd1+{4 * each}];" for each in range(1, _VALUES + 1)) + self._text
        body += "".join(f"st.global.u32 [%rd2+{4 * each}], %r{each};" for each in range(1, _VALUES + 1))
        return launch_of(body, self._inputs, grid=self.grid, block=self.block, words=self._inputs.size)

    def expected(self):
        registers = self._inputs.transpose(2, 0, 1).copy()
        self._model(registers, np.ones((self.grid, self.block), bool))
        registers[0] = registers[_VALUES + 1 :] = 0
        return registers.transpose(1, 2, 0)

    def _sequence(self, count, depth, is_uniform):
        """Threads meet only where the whole block is, which is what `is_uniform` says."""
        makers = [self._arithmetic] * 3 + [self._branch, self._loop] * (depth < 3)
        makers += [self._shuffle, self._exchange, self._count] * is_uniform
        texts, models = zip(*(self._rng.choice(makers)(depth, is_uniform) for _ in range(count)), strict=True)

        def model(registers, mask):
            for each in models:
                each(registers, mask)

        return "\n".join(texts), model

    def _registers(self):
        return self._rng.choices(range(1, _VALUES + 1), k=3)

    def _label(self):
        self._labels += 1
        return f"L{self._labels}"

    def _arithmetic(self, depth, is_uniform):
        (d, a, b), name, salt = self._registers(), self._rng.choice(list(_OPERATIONS)), self._rng.getrandbits(32)

        def model(r, mask):
            np.copyto(r[d], _OPERATIONS[name](r[a], r[b] ^ np.uint32(salt)), where=mask)

        return f"xor.b32 %r0, %r{b}, {salt}; {name} %r{d}, %r{a}, %r0;", model

    def _branch(self, depth, is_uniform):
        (a, b, _), label = self._registers(), self._label()
        (then, do_then), (other, do_other) = (self._sequence(self._rng.randint(1, 3), depth + 1, False) for _ in "ab")

        def model(r, mask):
            taken = r[a] < r[b]
            do_then(r, mask & taken)
            do_other(r, mask & ~taken)

        test = f"setp.lt.u32 %p1, %r{a}, %r{b}; @!%p1 bra {label};"
        return f"{test} {then} bra {label}_end; {label}: {other} {label}_end:", model

    def _loop(self, depth, is_uniform):
        """Of one to four turns, by the block or by the thread."""
        (a, *_), label, counter = self._registers(), self._label(), f"%r{_VALUES + 1 + depth}"
        is_uniform = is_uniform and self._rng.random() < 0.5
        body, do_body = self._sequence(self._rng.randint(1, 4), depth + 1, is_uniform)

        def model(r, mask):
            last = (np.arange(self.grid)[:, None] if is_uniform else r[a]) & 3
            for turn in range(4):
                do_body(r, mask & (turn <= last))

        again = f"sub.s32 {counter}, {counter}, 1; setp.ge.s32 %p1, {counter}, 0; @%p1 bra {label};"
        return f"and.b32 {counter}, {'%b' if is_uniform else f'%r{a}'}, 3; {label}: {body} {again}", model

    def _shuffle(self, depth, is_uniform):
        (d, a, b), mode = self._registers(), self._rng.choice(["idx", "bfly", "up", "down"])

        def model(r, mask):
            lane, given = np.arange(self.block) % 32, (r[b] & 31).astype(int)
            source = {"idx": given, "bfly": lane ^ given, "up": lane - given, "down": lane + given}[mode]
            thread = np.arange(self.block) + np.where((source >= 0) & (source < 32), source - lane, 0)
            np.copyto(r[d], np.take_along_axis(r[a], thread, axis=1), where=mask)

        return f"shfl.sync.{mode}.b32 %r{d}, %r{a}, %r{b}, {0 if mode == 'up' else 31}, -1;", model

    def _exchange(self, depth, is_uniform):
        d, a, b = self._registers()

        def model(r, mask):
            np.copyto(r[d], np.take_along_axis(r[a], r[b] % self.block, axis=1), where=mask)

        put = f"mad.lo.u32 %r0, %t, 4, tile; st.shared.u32 [%r0], %r{a}; bar.sync 0;"
        get = f"rem.u32 %r0, %r{b}, {self.block}; mad.lo.u32 %r0, %r0, 4, tile; ld.shared.u32 %r{d}, [%r0]; bar.sync 0;"
        return put + get, model

    def _count(self, depth, is_uniform):
        d, a, b = self._registers()

        def model(r, mask):
            np.add(r[d], (r[a] < r[b]).sum(axis=1, keepdims=True, dtype=np.uint32), out=r[d], where=mask)

        return f"setp.lt.u32 %p1, %r{a}, %r{b}; bar.red.popc.u32 %r0, 0, %p1; add.u32 %r{d}, %r{d}, %r0;", model
