// What both stand-in kernels share: f16 arithmetic on 16x16 tiles held by a warp, and the geometry of a block.
// All arithmetic is inline PTX with explicit rounding, so neither the compiler nor the assembler can fuse it.
#pragma once

#define DEVICE static __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;

// A lane's share of a 16x16 matrix of f16, in the layout of both an accumulator and a left operand.
// Register i holds two neighbours in a row: (row_of(i), column_of(i)) and the element to its right.
// Four registers also hold a right operand, or a 16x32 matrix of e4m3.
struct alignas(16) Tile {
    u32 r[4];
};

DEVICE int lane() { return threadIdx.x; }
DEVICE int warp() { return threadIdx.z; }
DEVICE int row_of(int i) { return threadIdx.x / 4 + 8 * (i % 2); }
DEVICE int column_of(int i) { return 2 * (threadIdx.x % 4) + 8 * (i / 2); }

// ---- Arithmetic on pairs of f16, and the same on every element of a tile

#define UNARY(name, ptx)                                              \
    DEVICE u32 name(u32 a) {                                          \
        u32 d;                                                        \
        asm(ptx : "=r"(d) : "r"(a));                                  \
        return d;                                                     \
    }                                                                 \
    DEVICE Tile name(Tile a) {                                        \
        UNROLLED for (int i = 0; i < 4; i++) a.r[i] = name(a.r[i]);   \
        return a;                                                     \
    }

#define BINARY(name, instruction)                                             \
    DEVICE u32 name(u32 a, u32 b) {                                           \
        u32 d;                                                                \
        asm(instruction " %0, %1, %2;" : "=r"(d) : "r"(a), "r"(b));           \
        return d;                                                             \
    }                                                                         \
    DEVICE Tile name(Tile a, Tile b) {                                        \
        UNROLLED for (int i = 0; i < 4; i++) a.r[i] = name(a.r[i], b.r[i]);   \
        return a;                                                             \
    }

// Only for a pair whose halves are equal: it widens the low one, and fills both with the result.
#define THROUGH_F32(instruction)                                              \
    "{.reg .f16 low, high; .reg .f32 wide;\n\t"                               \
    "mov.b32 {low, high}, %1; cvt.f32.f16 wide, low;\n\t"                     \
    instruction " wide, wide;\n\t"                                            \
    "cvt.rn.f16.f32 low, wide; mov.b32 %0, {low, low};}"

BINARY(add, "add.rn.f16x2")
BINARY(subtract, "sub.rn.f16x2")
BINARY(multiply, "mul.rn.f16x2")
BINARY(minimum, "min.f16x2")
BINARY(maximum, "max.f16x2")
BINARY(minimum_or_nan, "min.NaN.f16x2")
BINARY(maximum_or_nan, "max.NaN.f16x2")
UNARY(negate, "neg.f16x2 %0, %1;")
UNARY(magnitude, "abs.f16x2 %0, %1;")
UNARY(power_of_two, "ex2.approx.f16x2 %0, %1;")
UNARY(reciprocal, THROUGH_F32("rcp.approx.ftz.f32"))
UNARY(reciprocal_root, THROUGH_F32("rsqrt.approx.ftz.f32"))
UNARY(swap_halves, "prmt.b32 %0, %1, 0, 0x1032;")

DEVICE Tile multiply_add(Tile a, Tile b, Tile c) {
    UNROLLED for (int i = 0; i < 4; i++)
        asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c.r[i]) : "r"(a.r[i]), "r"(b.r[i]));
    return c;
}

DEVICE Tile filled(u16 bits) {
    u32 pair = bits * 0x10001u;
    return {pair, pair, pair, pair};
}

constexpr u16 HALF = 0x3800, ONE = 0x3C00, TWO = 0x4000, SIGN = 0x8000;

// PTX's min and max drop a NaN, which so becomes +limit.
DEVICE Tile clamp(Tile x, u16 limit) { return maximum(minimum(x, filled(limit)), filled(SIGN | limit)); }

DEVICE Tile clamp_keeping_nan(Tile x, u16 limit) {
    return maximum_or_nan(minimum_or_nan(x, filled(limit)), filled(SIGN | limit));
}

DEVICE Tile gelu(Tile z) {
    constexpr u16 K1 = 0x3698, K2 = 0x2D30;  // 0.41211, 0.08105
    Tile c = clamp(z, TWO);
    Tile slope = subtract(filled(K1), multiply(filled(K2), magnitude(c)));
    return multiply(z, add(filled(HALF), multiply(c, slope)));
}

// ---- Tree sums. Every element of the result holds the sum of its row.

DEVICE Tile row_sums(Tile t) {
    UNROLLED for (int i = 0; i < 2; i++) {
        u32 sum = add(t.r[i], t.r[i + 2]);
        sum = add(sum, __shfl_xor_sync(~0u, sum, 1));
        sum = add(sum, __shfl_xor_sync(~0u, sum, 2));
        t.r[i] = t.r[i + 2] = add(sum, swap_halves(sum));
    }
    return t;
}

DEVICE Tile row_sums(const Tile (&t)[4]) { return row_sums(add(add(t[0], t[1]), add(t[2], t[3]))); }

DEVICE Tile sums_of_squares(const Tile (&x)[4]) {
    Tile squares[4];
    UNROLLED for (int n = 0; n < 4; n++) squares[n] = multiply(x[n], x[n]);
    return row_sums(squares);
}

// ---- Operands

// The right operand that stands for the transpose of t. No element has to change lanes.
DEVICE Tile transposed_operand(Tile t) { return {t.r[0], t.r[2], t.r[1], t.r[3]}; }

// The right operand that stands for t itself.
DEVICE Tile right_operand(Tile t) {
    UNROLLED for (int i = 0; i < 4; i++) asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(t.r[i]));
    return t;
}

// Matrices and tables are stored as the lanes hold them, so one plain load gives a fragment.
struct StoredTile {
    Tile lanes[32];
};

DEVICE Tile load(const StoredTile& tile) { return tile.lanes[lane()]; }
DEVICE void store(StoredTile& tile, Tile value) { tile.lanes[lane()] = value; }

// Sixteen elements of a gain or a bias.
struct StoredRow {
    u32 pairs[8];
};

// The same row sixteen times.
DEVICE Tile load(const StoredRow& row) {
    u32 left = row.pairs[column_of(0) / 2], right = row.pairs[column_of(2) / 2];
    return {left, left, right, right};
}

// ---- Geometry

DEVICE int2 operator+(int2 a, int2 b) { return {a.x + b.x, a.y + b.y}; }
DEVICE int2 halved(int2 a) { return {a.x >> 1, a.y >> 1}; }
DEVICE int2 block_origin(int2 shift) { return {8 * int(blockIdx.x) - shift.x, 8 * int(blockIdx.y) - shift.y}; }
DEVICE bool is_inside(int2 at, int2 size) { return u32(at.x) < u32(size.x) && u32(at.y) < u32(size.y); }
DEVICE int index_of(int2 at, int2 size) { return at.y * size.x + at.x; }
DEVICE int reflected(int at, int length) { return min(abs(at), 2 * length - 2 - abs(at)); }
DEVICE int2 reflected(int2 at, int2 size) { return {reflected(at.x, size.x), reflected(at.y, size.y)}; }

// The merge has a row for each cell of 2x2 tokens.
DEVICE int2 cell_at(int row) { return {row % 4, row / 4}; }
DEVICE int2 quarter_of(int2 cell, int quarter) { return {2 * cell.x + quarter % 2, 2 * cell.y + quarter / 2}; }

// ---- A port's debugging aid. With -DTRACE, intermediate values go to a spare pointer of the parameter block.

enum Stage { NORM, SCORES, PROBABILITIES, ATTENDED, PROJECTION, MLP, MERGE, STAGES };

// One for each block. Heads lie side by side.
struct Trace {
    u32 pairs[STAGES][64][64];
};

DEVICE void trace_pair(Trace* traces, Stage stage, int row, int column, u32 pair) {
#ifdef TRACE
    traces[blockIdx.y * gridDim.x + blockIdx.x].pairs[stage][row][column / 2] = pair;
#endif
}

DEVICE void trace(Trace* traces, Stage stage, int tile_row, int tile_column, Tile t) {
    UNROLLED for (int i = 0; i < 4; i++)
        trace_pair(traces, stage, 16 * tile_row + row_of(i), 16 * tile_column + column_of(i), t.r[i]);
}
