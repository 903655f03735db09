// A stand-in for layer enc1 of the M network: attention in four windows of 4x4 tokens, an MLP and a 2x2 merge.
// Tensors and matrices are e4m3, and sums are f16. A block is two warps, and each takes two windows.
// With -DFAULT the merge is not clamped, which goes unnoticed until one of its results is large.
#include "tiles.cuh"

constexpr int WARPS = 2, HEADS = 2, WINDOWS = 4;
constexpr int C = 2, HIDDEN = 8, CM = 3;  // widths in planes of 32 channels

// A matrix is indexed [tile of 16 outputs][plane of inputs], except for Wq and Wv.
struct Head {
    StoredTile wq[C][2], wv[C][2];
    StoredTile table;
    StoredTile wo[2 * C];
};

struct Chunk {
    StoredTile w1[2][C];
    StoredRow b1[2];
    StoredTile w2[2 * C];
};

struct Weights {
    StoredRow g1[2 * C];
    Head heads[HEADS];
    StoredRow bo[2 * C], g2[2 * C];
    Chunk first_chunk;
    StoredRow b2[2 * C];
    Chunk later_chunks[HIDDEN - 1];
    StoredTile wm[2 * CM][4 * C];
    StoredRow bm[2 * CM];
};
static_assert(sizeof(Weights) == 71872);

struct Parameters {
    const Weights* weights;
    int2 shift, size;
    const u32* input;
    Trace* traces;  // a decoder's skip input goes here
    u32* output;
    u32* merged;
};
static_assert(sizeof(Parameters) == 56);

// 16 rows of a plane as e4m3, in channel order. Register i holds four channels of row_of(i), from 2·column_of(i) on.
struct Codes : Tile {};

static __shared__ u32 outputs[8][8][C][8];  // [y][x][plane][four channels]

// Two tiles in column order become one plane in channel order, and no element has to change lanes.
// That is what the column order is for.
DEVICE Codes quantised(Tile left, Tile right) {
    Codes codes;
    UNROLLED for (int i = 0; i < 4; i++)
        asm("{.reg .b16 low, high;\n\t"
            "cvt.rn.satfinite.e4m3x2.f16x2 low, %1; cvt.rn.satfinite.e4m3x2.f16x2 high, %2;\n\t"
            "mov.b32 %0, {low, high};}"
            : "=r"(codes.r[i]) : "r"(left.r[i]), "r"(right.r[i]));
    return codes;
}

DEVICE void widen(Codes codes, Tile& left, Tile& right) {
    UNROLLED for (int i = 0; i < 4; i++)
        asm("{.reg .b16 low, high;\n\t"
            "mov.b32 {low, high}, %2;\n\t"
            "cvt.rn.f16x2.e4m3x2 %0, low; cvt.rn.f16x2.e4m3x2 %1, high;}"
            : "=r"(left.r[i]), "=r"(right.r[i]) : "r"(codes.r[i]));
}

// c + a·b, as two instructions of eight columns each.
#define PRODUCT(Left, form)                                                                            \
    DEVICE Tile product(Left a, Tile b, Tile c) {                                                      \
        UNROLLED for (int i = 0; i < 4; i += 2)                                                        \
            asm volatile("mma.sync.aligned." form " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"   \
                         : "+r"(c.r[i]), "+r"(c.r[i + 1])                                              \
                         : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]),                         \
                           "r"(b.r[i]), "r"(b.r[i + 1]));                                              \
        return c;                                                                                      \
    }

PRODUCT(Codes, "m16n8k32.row.col.f16.e4m3.e4m3.f16")
PRODUCT(Tile, "m16n8k16.row.col.f16.f16.f16.f16")

DEVICE void trace(Trace* traces, Stage stage, int tile_row, int plane, Codes codes) {
    Tile halves[2];
    widen(codes, halves[0], halves[1]);
    UNROLLED for (int i = 0; i < 4; i++)
        UNROLLED for (int j = 0; j < 2; j++)
            trace_pair(traces, stage, 16 * tile_row + row_of(i), 32 * plane + 2 * (column_of(i) + j), halves[j].r[i]);
}

DEVICE int2 token_at(int window, int row) { return {4 * (window % 2) + row % 4, 4 * (window / 2) + row / 4}; }

// Where register i of a plane's codes goes in a tensor.
DEVICE int word_index(int2 at, int2 size, int plane, int i) {
    return 8 * (plane * size.x * size.y + index_of(at, size)) + column_of(i) / 2;
}

DEVICE void load_tokens(const Parameters& p, int window, Tile (&x)[2 * C]) {
    UNROLLED for (int plane = 0; plane < C; plane++) {
        Codes codes;
        UNROLLED for (int i = 0; i < 4; i++) {
            int2 at = reflected(block_origin(p.shift) + token_at(window, row_of(i)), p.size);
            codes.r[i] = p.input[word_index(at, p.size, plane, i)];
        }
        widen(codes, x[2 * plane], x[2 * plane + 1]);
    }
}

DEVICE void store_tokens(const Parameters& p, int window, const Tile (&x)[2 * C]) {
    UNROLLED for (int plane = 0; plane < C; plane++) {
        Codes codes = quantised(x[2 * plane], x[2 * plane + 1]);
        UNROLLED for (int i = 0; i < 4; i++) {
            int2 token = token_at(window, row_of(i)), at = block_origin(p.shift) + token;
            outputs[token.y][token.x][plane][column_of(i) / 2] = codes.r[i];
            if (is_inside(at, p.size)) p.output[word_index(at, p.size, plane, i)] = codes.r[i];
        }
    }
}

DEVICE void normalise(const Tile (&x)[2 * C], const StoredRow (&gain)[2 * C], Codes (&normal)[C]) {
    constexpr u16 EPSILON = 0x0800;  // 2^-13
    Tile scale = reciprocal_root(add(sums_of_squares(x), filled(EPSILON)));
    auto scaled = [&](int n) { return multiply(x[n], multiply(scale, load(gain[n]))); };
    UNROLLED for (int plane = 0; plane < C; plane++)
        normal[plane] = quantised(scaled(2 * plane), scaled(2 * plane + 1));
}

// A cubic lands in [1, 2), and a shift moves its fraction into the exponent field.
DEVICE Tile exponential(Tile scores) {
    constexpr u16 SIGMA = 0x2466, TAU = 0x3873, LAMBDA = 0x3B6B, MIDDLE = 0x3D80;  // 0.017181, 0.55615, 0.92725, 1.375
    Tile t = clamp_keeping_nan(multiply(scores, filled(SIGMA)), TAU);
    Tile e = multiply_add(t, multiply_add(negate(t), t, filled(LAMBDA)), filled(MIDDLE));
    UNROLLED for (int i = 0; i < 4; i++) e.r[i] = (e.r[i] << 5) + 0x7FF88000;
    return e;
}

// One head's attention within a window. The queries serve as keys too.
DEVICE Codes attend(const Parameters& p, int window, int head, const Codes (&normal)[C]) {
    const Head& w = p.weights->heads[head];
    Tile q[2] = {}, v[2] = {};
    UNROLLED for (int n = 0; n < 2; n++)
        UNROLLED for (int k = 0; k < C; k++) {
            q[n] = product(normal[k], load(w.wq[k][n]), q[n]);
            v[n] = product(normal[k], load(w.wv[k][n]), v[n]);
        }
    Codes queries = quantised(q[0], q[1]);
    Tile scores = product(queries, transposed_operand(queries), load(w.table));
    Tile e = exponential(scores);
    Tile probabilities = multiply(e, reciprocal(row_sums(e)));
    trace(p.traces, SCORES, window, head, scores);
    trace(p.traces, PROBABILITIES, window, head, probabilities);
    UNROLLED for (int n = 0; n < 2; n++) {
        v[n] = product(probabilities, right_operand(v[n]), Tile{});
        trace(p.traces, ATTENDED, window, 2 * head + n, v[n]);
    }
    return quantised(v[0], v[1]);
}

DEVICE void add_attention(const Parameters& p, int window, Tile (&x)[2 * C]) {
    const Weights& w = *p.weights;
    Codes normal[C];
    normalise(x, w.g1, normal);
    UNROLLED for (int plane = 0; plane < C; plane++) trace(p.traces, NORM, window, plane, normal[plane]);
    UNROLLED for (int n = 0; n < 2 * C; n++) x[n] = add(x[n], load(w.bo[n]));
    ROLLED for (int head = 0; head < HEADS; head++) {
        Codes attended = attend(p, window, head, normal);
        UNROLLED for (int n = 0; n < 2 * C; n++) x[n] = product(attended, load(w.heads[head].wo[n]), x[n]);
    }
    UNROLLED for (int n = 0; n < 2 * C; n++) trace(p.traces, PROJECTION, window, n, x[n]);
}

DEVICE void add_mlp(const Weights& w, Tile (&x)[2 * C]) {
    Codes normal[C];
    normalise(x, w.g2, normal);
    UNROLLED for (int n = 0; n < 2 * C; n++) x[n] = add(x[n], load(w.b2[n]));
    ROLLED for (int h = 0; h < HIDDEN; h++) {
        const Chunk& chunk = h == 0 ? w.first_chunk : w.later_chunks[h - 1];
        Tile hidden[2];
        UNROLLED for (int n = 0; n < 2; n++) {
            hidden[n] = load(chunk.b1[n]);
            UNROLLED for (int k = 0; k < C; k++) hidden[n] = product(normal[k], load(chunk.w1[n][k]), hidden[n]);
        }
        Codes activated = quantised(gelu(hidden[0]), gelu(hidden[1]));
        UNROLLED for (int n = 0; n < 2 * C; n++) x[n] = product(activated, load(chunk.w2[n]), x[n]);
    }
}

// One plane of the merged channels, for all 16 cells.
DEVICE void merge(const Parameters& p, int plane) {
    const Weights& w = *p.weights;
    Tile sum[2] = {load(w.bm[2 * plane]), load(w.bm[2 * plane + 1])};
    ROLLED for (int quarter = 0; quarter < 4; quarter++)
        UNROLLED for (int k = 0; k < C; k++) {
            Codes joined;
            UNROLLED for (int i = 0; i < 4; i++) {
                int2 token = quarter_of(cell_at(row_of(i)), quarter);
                joined.r[i] = outputs[token.y][token.x][k][column_of(i) / 2];
            }
            UNROLLED for (int n = 0; n < 2; n++)
                sum[n] = product(joined, load(w.wm[2 * plane + n][C * quarter + k]), sum[n]);
        }
#ifndef FAULT
    constexpr u16 TWO_PI = 0x4648;
    UNROLLED for (int n = 0; n < 2; n++) sum[n] = clamp_keeping_nan(sum[n], TWO_PI);
#endif
    Codes codes = quantised(sum[0], sum[1]);
    trace(p.traces, MERGE, 0, plane, codes);
    UNROLLED for (int i = 0; i < 4; i++) {
        int2 at = halved(block_origin(p.shift)) + cell_at(row_of(i)), size = halved(p.size);
        if (is_inside(at, size)) p.merged[word_index(at, size, plane, i)] = codes.r[i];
    }
}

extern "C" __global__ __launch_bounds__(32 * WARPS) void rrlite_enc1_4x4(const Parameters p) {
    ROLLED for (int window = warp(); window < WINDOWS; window += WARPS) {
        Tile x[2 * C];
        load_tokens(p, window, x);
        add_attention(p, window, x);
        add_mlp(*p.weights, x);
        UNROLLED for (int n = 0; n < 2 * C; n++) trace(p.traces, MLP, window, n, x[n]);
        store_tokens(p, window, x);
    }
    __syncthreads();
    ROLLED for (int plane = warp(); plane < CM; plane += WARPS) merge(p, plane);
}
