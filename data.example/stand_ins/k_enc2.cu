// A stand-in for layer enc2 of the K network: attention over a window of 8x8 tokens, an MLP and a 2x2 merge, in f16.
// A block is two warps. The window's 64 rows form four bands of 16, and each warp takes two.
// With -DFAULT the scores are not clamped, which goes unnoticed until one of them is large.
#include "tiles.cuh"

constexpr int WARPS = 2, HEADS = 2, BANDS = 4;
constexpr int C = 4, HEAD = 2, HIDDEN = 16, CM = 6;  // widths in tiles: 64, 32, 256 and 96 channels

// A matrix is indexed [tile of outputs][tile of inputs].
struct Weights {
    StoredRow g1[C];
    StoredTile qkv[HEADS][C / 2][3][HEAD][2];  // for each run of 32 inputs: Wq, Wk, Wv
    StoredTile table[HEADS][BANDS][BANDS];     // [keys][queries]
    StoredRow bo[C];
    StoredTile wo[HEADS][C][HEAD];
    StoredRow g2[C], b2[C];
    StoredTile w1[HIDDEN][C];
    StoredRow b1[HIDDEN];
    StoredTile w2[HIDDEN / 2][C][2];  // for each run of 32 inputs
    StoredTile wm[CM][4 * C];
    StoredRow bm[CM];
};
static_assert(sizeof(Weights) == 165056);

struct Parameters {
    int2 size;
    const u32* input;
    Trace* traces;  // a decoder's skip input goes here
    u32* merged;
    u32* output;
    u8 unused[16];
    int2 shift;
    const Weights* weights;
    u8 also_unused[104];
};
static_assert(sizeof(Parameters) == 176);

enum { Q, K, V };
static __shared__ StoredTile projections[HEADS][3][BANDS][HEAD];
static __shared__ u32 outputs[8][8][8 * C];  // [y][x][pair of channels]

// c + a·b. An f16 operand of wmma has eight registers, of which the last four repeat the first.
DEVICE Tile product(Tile a, Tile b, Tile c) {
    asm volatile("wmma.mma.sync.aligned.row.col.m16n16k16.f16.f16 {%0, %1, %2, %3},\n\t\t"
                 "{%4, %5, %6, %7, %4, %5, %6, %7}, {%8, %9, %10, %11, %8, %9, %10, %11}, {%0, %1, %2, %3};"
                 : "+r"(c.r[0]), "+r"(c.r[1]), "+r"(c.r[2]), "+r"(c.r[3])
                 : "r"(a.r[0]), "r"(a.r[1]), "r"(a.r[2]), "r"(a.r[3]),
                   "r"(b.r[0]), "r"(b.r[1]), "r"(b.r[2]), "r"(b.r[3]));
    return c;
}

DEVICE int2 token_at(int band, int row) { return {row % 8, 2 * band + row / 8}; }

// Where register i of tile n goes, in a tensor whose tokens are `tiles` wide.
DEVICE int pair_index(int2 at, int2 size, int tiles, int n, int i) {
    return 8 * (index_of(at, size) * tiles + n) + column_of(i) / 2;
}

DEVICE void load_tokens(const Parameters& p, int band, Tile (&x)[C]) {
    UNROLLED for (int i = 0; i < 4; i++) {
        int2 at = reflected(block_origin(p.shift) + token_at(band, row_of(i)), p.size);
        UNROLLED for (int n = 0; n < C; n++) x[n].r[i] = p.input[pair_index(at, p.size, C, n, i)];
    }
}

DEVICE void store_tokens(const Parameters& p, int band, const Tile (&y)[C]) {
    UNROLLED for (int i = 0; i < 4; i++) {
        int2 token = token_at(band, row_of(i)), at = block_origin(p.shift) + token;
        UNROLLED for (int n = 0; n < C; n++) outputs[token.y][token.x][8 * n + column_of(i) / 2] = y[n].r[i];
        if (is_inside(at, p.size))
            UNROLLED for (int n = 0; n < C; n++) p.output[pair_index(at, p.size, C, n, i)] = y[n].r[i];
    }
}

// Normalise a band, and leave its queries, keys and values where the other warp finds them.
DEVICE void project(const Parameters& p, int band) {
    const Weights& w = *p.weights;
    Tile x[C];
    load_tokens(p, band, x);
    Tile scale = reciprocal_root(sums_of_squares(x));
    UNROLLED for (int n = 0; n < C; n++) {
        x[n] = multiply(x[n], multiply(scale, load(w.g1[n])));
        trace(p.traces, NORM, band, n, x[n]);
    }
    ROLLED for (int head = 0; head < HEADS; head++)
        ROLLED for (int which = Q; which <= V; which++)
            UNROLLED for (int n = 0; n < HEAD; n++) {
                Tile sum = {};
                UNROLLED for (int k = 0; k < C; k++)
                    sum = product(x[k], load(w.qkv[head][k / 2][which][n][k % 2]), sum);
                store(projections[head][which][band][n], sum);
            }
}

// 2 to the power of a cubic that levels off at the limit, so no row maximum needs subtracting.
DEVICE Tile exponential(Tile scores) {
    constexpr u16 ALPHA = 0x91D5, BETA = 0xC50D;  // -0.00071192, -5.0508
#ifdef FAULT
    Tile t = scores;
#else
    Tile t = clamp(scores, 0x4D69);  // 21.641
#endif
    Tile damping = multiply_add(multiply(t, t), filled(ALPHA), filled(ONE));
    return power_of_two(multiply_add(t, damping, filled(BETA)));
}

// One head's attention of a band's queries to the whole window.
DEVICE void attend(const Parameters& p, int band, int head, Tile (&attended)[HEAD]) {
    const auto& mine = projections[head];
    Tile e[BANDS];
    UNROLLED for (int keys = 0; keys < BANDS; keys++) {
        Tile scores = load(p.weights->table[head][keys][band]);
        UNROLLED for (int k = 0; k < HEAD; k++)
            scores = product(load(mine[Q][band][k]), transposed_operand(load(mine[K][keys][k])), scores);
        trace(p.traces, SCORES, band, BANDS * head + keys, scores);
        e[keys] = exponential(scores);
    }
    Tile scale = reciprocal(row_sums(e));
    UNROLLED for (int keys = 0; keys < BANDS; keys++) {
        Tile probabilities = multiply(e[keys], scale);
        trace(p.traces, PROBABILITIES, band, BANDS * head + keys, probabilities);
        UNROLLED for (int n = 0; n < HEAD; n++)
            attended[n] = product(probabilities, right_operand(load(mine[V][keys][n])), attended[n]);
    }
}

DEVICE void add_attention(const Parameters& p, int band, Tile (&x)[C]) {
    const Weights& w = *p.weights;
    Tile sum[C];
    UNROLLED for (int n = 0; n < C; n++) sum[n] = load(w.bo[n]);
    ROLLED for (int head = 0; head < HEADS; head++) {
        Tile attended[HEAD] = {};
        attend(p, band, head, attended);
        UNROLLED for (int k = 0; k < HEAD; k++) {
            trace(p.traces, ATTENDED, band, HEAD * head + k, attended[k]);
            UNROLLED for (int n = 0; n < C; n++) sum[n] = product(attended[k], load(w.wo[head][n][k]), sum[n]);
        }
    }
    UNROLLED for (int n = 0; n < C; n++) {
        trace(p.traces, PROJECTION, band, n, sum[n]);
        x[n] = add(sum[n], x[n]);
    }
}

DEVICE void add_mlp(const Weights& w, Tile (&x)[C]) {
    Tile gained[C];
    UNROLLED for (int n = 0; n < C; n++) {
        gained[n] = multiply(x[n], load(w.g2[n]));
        x[n] = add(x[n], load(w.b2[n]));
    }
    ROLLED for (u32 h = 0; h < HIDDEN; h++) {
        Tile hidden = load(w.b1[h]);
        UNROLLED for (int k = 0; k < C; k++) hidden = product(gained[k], load(w.w1[h][k]), hidden);
        hidden = gelu(hidden);
        UNROLLED for (int n = 0; n < C; n++) x[n] = product(hidden, load(w.w2[h / 2][n][h % 2]), x[n]);
    }
}

// Tile n of the merged channels, for all 16 cells.
DEVICE void merge(const Parameters& p, int n) {
    Tile sum = load(p.weights->bm[n]);
    ROLLED for (int quarter = 0; quarter < 4; quarter++)
        UNROLLED for (int k = 0; k < C; k++) {
            Tile joined;
            UNROLLED for (int i = 0; i < 4; i++) {
                int2 token = quarter_of(cell_at(row_of(i)), quarter);
                joined.r[i] = outputs[token.y][token.x][8 * k + column_of(i) / 2];
            }
            sum = product(joined, load(p.weights->wm[n][C * quarter + k]), sum);
        }
    trace(p.traces, MERGE, 0, n, sum);
    UNROLLED for (int i = 0; i < 4; i++) {
        int2 at = halved(block_origin(p.shift)) + cell_at(row_of(i)), size = halved(p.size);
        if (is_inside(at, size)) p.merged[pair_index(at, size, CM, n, i)] = sum.r[i];
    }
}

extern "C" __global__ __launch_bounds__(32 * WARPS) void dltss_pwin_enc2_layer(const Parameters p) {
    ROLLED for (int band = warp(); band < BANDS; band += WARPS) project(p, band);
    __syncthreads();
    ROLLED for (int band = warp(); band < BANDS; band += WARPS) {
        Tile x[C];
        load_tokens(p, band, x);
        add_attention(p, band, x);
        add_mlp(*p.weights, x);
        UNROLLED for (int n = 0; n < C; n++) trace(p.traces, MLP, band, n, x[n]);
        store_tokens(p, band, x);
    }
    __syncthreads();
    ROLLED for (int n = warp(); n < CM; n += WARPS) merge(p, n);
}
