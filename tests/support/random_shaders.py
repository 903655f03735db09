"""Seeded random shaders whose every bit Vulkan defines. Each invocation turns 8 words into 8 others."""

import random

from tests.support.shaders import glsl

WORDS = 8
_DECLARATIONS = f"""
layout(binding = 0) buffer Words {{ uint words[][{WORDS}]; }};
struct Record {{ uint key; uvec3 triple; uint list[3]; }};
uint tally = 1;
float plus(float a, float b) {{ precise float sum = a + b; return sum; }}
float times(float a, float b) {{ precise float product = a * b; return product; }}
"""

# In a pattern, U is a word, V four words, F a float, B a boolean, P a place, K a constant, S statements and N a number.
_EXPRESSIONS = {
    "U": [
        *(f"($U {each} $U)" for each in "++--**&|^^"),
        *("(~$U)", "(-$U)", "($U << ($U & 31))", "($U >> ($U & 31))", "uint(int($U) >> ($U & 31))", "($B ? $U : $U)"),
        *("($U / ($U | 1))", "($U % ($U | 1))", "uint(int($U) / int($U >> 20 | 1))", "uint($B)", "min($U, $U)"),
        *("uint(max(int($U), int($U)))", "uint(abs(int($U)))", "uint(bitCount($U))", "uint(findMSB($U))"),
        *("bitfieldReverse($U)", "uint(bitfieldExtract(int($U), int($U & 15), 9))", "bitfieldInsert($U, $U, 5, 11)"),
        *("uint(int8_t($U) * int8_t($U))", "uint(uint16_t($U) + uint16_t($U))", "uint(uint64_t($U) * $U >> 29)"),
        *("$V.y", "$V[$U & 3]", "floatBitsToUint(abs($F))", "uint(int(clamp($F, -1e6, 1e6)))"),
    ],
    "V": ["($V + $V)", "($V * $U)", "$V.wxzz", "uvec4($U, $V.zx, $U)", "mix($V, $V, lessThan($V, $V))", "max($V, $V)"],
    "F": ["plus($F, $F)", "times($F, $F)", "(-$F)", "floor($F)", "roundEven($F)", "min($F, $F)", "($B ? $F : $F)"],
    "B": [
        *("($U < $U)", "(int($U) >= int($U))", "(($U & 3) == 1)", "($F > $F)", "($B && $B)", "($B || $B)", "(!$B)"),
        *("($B != $B)", "any(lessThan($V, $V))"),
    ],
}
_LEAVES = {
    "U": ["$P", "$P", "$P", "$K"],
    "V": ["v", "v", "uvec4(r.triple, a)", "uvec4($K, b, $K, c)"],
    "F": ["times(float(int($P) >> 20), 0.37)", "float($P & 255)"],
    "B": ["(($P & 4) != 0)", "($P < $P)"],
    "P": [*"abcabc", "v.z", "v[a & 3]", "table[b % 5]", "table[2]", "r.key", "r.triple.y", "r.list[c % 3]", "tally"],
}
_PLAIN = [
    *("$P = $U;", "$P += $U;", "$P ^= $U;", "$P += $U;", "v = $V;", "v.wy = $V.xz;", "r.triple += $V.xyw;"),
    *("{ uint kept = a; a = b; b = c; c = kept; }", "r = Record($U, r.triple.zxy, uint[3]($U, r.list[0], r.key));"),
    "{ Record other = r; other.list[$U % 3] = $U; if ($B) r = other; }",
]
_BRANCHES = [
    "if ($B) { $S }",
    "if ($B) { $S } else { $S }",
    "switch ($U % 6) { case 0: $S case 1: $S break; case 4: case 3: $S break; default: $S }",
]
_LOOPS = [
    "for (uint n$N = $U & 3; n$N < 4; n$N++) { $S a += n$N; }",
    "{ uint n$N = 0; REPEAT(n$N, $S, n$N < 3 && $B) }",
    "{ uint n$N = 0; while (true) { if (n$N++ > ($U & 3)) break; $S } }",
]
_DO_WHILE = "#define REPEAT(n, body, more) do { n++; body } while (more);"
_WHILE = "#define REPEAT(n, body, more) while (n == 0 || (more)) { n++; body }"
_LOCALS = "uvec4 v = uvec4(a, b, c, a ^ b); uint table[5] = uint[5](c, 7, a, b, a + c);"
_SUMMARY = "a + 3 * b + 5 * c + v.x + 7 * v.y + 9 * v.z + 11 * v.w + table[a % 5]"


class _Writer:
    def __init__(self, seed):
        self.random, self.loops, self.functions = random.Random(seed), 0, 0

    def filled(self, pattern, depth, statements=None):
        first, *pieces = pattern.split("$")
        return first + "".join(
            (statements() if each[0] == "S" else self.value(each[0], depth)) + each[1:] for each in pieces
        )

    def value(self, kind, depth):
        if kind == "K":
            return f"{self.random.getrandbits(self.random.choice([2, 8, 32]))}u"
        is_leaf = kind == "P" or depth <= 0 or self.random.random() < 0.2
        return self.filled(self.random.choice((_LEAVES if is_leaf else _EXPRESSIONS)[kind]), depth - 1)

    def statements(self, depth, exits):
        return " ".join(self.statement(depth, exits) for _ in range(self.random.randint(1, 2)))

    def statement(self, depth, exits):
        """`exits` are the statements that may leave from here."""
        calls = [f"{{ uint got = f{each}($U, $U, c, r); $P += got; }}" for each in range(self.functions)]
        leaving = [f"if ($B) {each}" for each in exits]
        pattern = self.random.choice(_PLAIN + calls + leaving + (_BRANCHES + _LOOPS) * 2 * depth)
        if pattern in _LOOPS:
            self.loops += 1
            pattern, exits = pattern.replace("$N", str(self.loops)), sorted({*exits, "break;", "continue;"})
        return self.filled(pattern, 2, lambda: self.statements(depth - 1, exits))

    def function(self):
        body = self.statements(2, ["return $U;"])
        self.functions += 1
        head = f"uint f{self.functions - 1}(uint a, uint b, inout uint c, inout Record r)"
        return f"{head} {{\n{_LOCALS}\n{body}\nreturn {_SUMMARY};\n}}\n"


def random_shader(seed, do_while=True):
    """Without `do_while` it means the same. Mesa 22.3's lavapipe runs some do-while loops once too often."""
    writer = _Writer(seed)
    functions = writer.function() + writer.function()
    body = "\n".join(writer.statement(depth, []) for depth in (1, 2, 0, 3, 1))
    main = f"""uint w[{WORDS}] = words[i], a = w[0], b = w[1], c = w[2];
        Record r = Record(w[3], uvec3(w[4], w[5], w[6]), uint[3](w[7], i, 3));
        {_LOCALS}
        {body}
        a = {_SUMMARY};
        words[i] = uint[](a, tally, r.key, r.triple.x ^ r.triple.z, r.triple.y, r.list[0], r.list[1], r.list[2]);"""
    return glsl(
        (_DO_WHILE if do_while else _WHILE) + _DECLARATIONS + functions,
        main,
        width=48,
        extensions="EXT_shader_explicit_arithmetic_types",
    )
