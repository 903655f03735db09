// A port of the k_enc2 example (stand_ins/k_enc2.cu) with WMMA, for RDNA 3 and RDNA 4. It needs no header of ROCm's.
// The window's 64 tokens form four bands of 16, and each of four waves takes one.
// Every product is transposed, with the weights on the left, so that its result is the next one's right operand.
// With -DFAULT the tokens beyond the image are mirrored one place off.

#define KERNEL(threads) extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, threads)))
#define DEVICE static __attribute__((device, always_inline)) inline
#define EXPORTED extern "C" __attribute__((device, used))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using half = _Float16;
using u32 = unsigned;
using int2 = int __attribute__((ext_vector_type(2)));
using Words = u32 __attribute__((ext_vector_type(4)));
using Half16 = half __attribute__((ext_vector_type(16)));

// A lane's share of 16 tokens with 16 channels: of token column(), the eight channels from 8 * side() on.
using Tile = half __attribute__((ext_vector_type(8)));

constexpr int HEADS = 2, BANDS = 4;
constexpr int C = 4, HEAD = 2, HIDDEN = 16, CM = 6;  // widths in tiles
enum { Q, K, V };

struct Row {
    Tile sides[2];
};

struct Matrix {
    Row rows[16];
};

// A matrix as the lanes of an NVIDIA card hold it: four registers of two elements each.
struct Fragment {
    u32 lanes[32][4];
};

struct Weights {
    Row g1[C];
    Fragment qkv[HEADS * 3 * HEAD * C], table[HEADS * BANDS * BANDS];
    Row bo[C];
    Fragment wo[HEADS * C * HEAD];
    Row g2[C], b2[C];
    Fragment w1[HIDDEN * C];
    Row b1[HIDDEN];
    Fragment w2[HIDDEN * C], wm[CM * 4 * C];
    Row bm[CM];
};

struct Parameters {
    int2 size;
    const Row* input;
    void* skip;
    Row* merged;
    Row* output;
    char unused[16];
    int2 shift;
    const Weights* weights;
    char also_unused[104];
};

// ---- The preparation puts the weights' matrices in rows: one for each output channel, or in the table for each query.

struct Prepared {
    Matrix qkv[HEADS][C / 2][3][HEAD][2], table[HEADS][BANDS][BANDS], wo[HEADS][C][HEAD];
    Matrix w1[HIDDEN][C], w2[HIDDEN / 2][C][2], wm[CM][4 * C];
};

__attribute__((device)) Prepared prepared;
EXPORTED u32 d4r_prep_blocks = sizeof(Prepared) / sizeof(Row) / 128;
EXPORTED u32 d4r_block_z = BANDS;

KERNEL(128) void dltss_pwin_enc2_layer_prep(const Parameters p) {
    constexpr u32 TABLE = 48, WO = 80, W1 = 96, W2 = 160;  // where they start, in matrices
    u32 index = 128 * __builtin_amdgcn_workgroup_id_x() + __builtin_amdgcn_workitem_id_x();
    u32 matrix = index / 16, row = index % 16;
    const Weights& w = *p.weights;
    const Fragment* stored = matrix < WO   ? w.qkv + matrix
                             : matrix < W1 ? w.wo + (matrix - WO)
                             : matrix < W2 ? w.w1 + (matrix - W1)
                                           : w.w2 + (matrix - W2);
    bool is_table = TABLE <= matrix && matrix < WO;
    UNROLLED for (u32 side = 0; side < 2; side++) {
        u32 item = is_table ? row / 8 + 2 * side : side + 2 * (row / 8);
        Words pairs;
        UNROLLED for (u32 i = 0; i < 4; i++) pairs[i] = stored->lanes[4 * (row % 8) + i][item];
        reinterpret_cast<Row*>(&prepared)[index].sides[side] = __builtin_bit_cast(Tile, pairs);
    }
}

// ---- Tiles

DEVICE u32 column() { return __builtin_amdgcn_workitem_id_x() % 16; }
DEVICE u32 side() { return __builtin_amdgcn_workitem_id_x() / 16; }
DEVICE u32 band() { return __builtin_amdgcn_readfirstlane(__builtin_amdgcn_workitem_id_z()); }
DEVICE Tile load(const Row& row) { return row.sides[side()]; }
DEVICE void store(Row& row, Tile tile) { row.sides[side()] = tile; }

DEVICE void barrier() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The same token's other eight channels.
DEVICE Tile other_side(Tile tile) {
    Words words = __builtin_bit_cast(Words, tile);
    UNROLLED for (int i = 0; i < 4; i++)
        words[i] = __builtin_amdgcn_permlanex16(words[i], words[i], 0x76543210, 0xFEDCBA98, false, false);
    return __builtin_bit_cast(Tile, words);
}

// c + a·b
#ifdef __GFX12__
DEVICE Tile product(const Matrix& a, Tile b, Tile c) {
    return __builtin_amdgcn_wmma_f16_16x16x16_f16_w32_gfx12(load(a.rows[column()]), b, c);
}
#else
// RDNA 3 wants whole rows in each lane, and deals the result's rows to the sides in turn, which the order of a's undoes.
DEVICE Tile product(const Matrix& a, Tile b, Tile c) {
    Tile other = other_side(b);
    Row left = a.rows[column() % 2 * 8 + column() / 2], right = {side() ? other : b, side() ? b : other};
    Half16 sums = {};
    sums.even = c;
    sums = __builtin_amdgcn_wmma_f16_16x16x16_f16_w32(
        __builtin_bit_cast(Half16, left), __builtin_bit_cast(Half16, right), sums, false);
    return sums.even;
}
#endif

// Over a token's 64 channels, in the original's order.
DEVICE half sum_of(const Tile (&tiles)[4]) {
    Tile sum = (tiles[0] + tiles[1]) + (tiles[2] + tiles[3]);
    sum += other_side(sum);
    auto pair = (sum.s01 + sum.s23) + (sum.s45 + sum.s67);
    return pair.x + pair.y;
}

DEVICE Tile clamp(Tile x, half limit) {
    return __builtin_elementwise_max(__builtin_elementwise_min(x, Tile(limit)), Tile(-limit));
}

// ---- Tokens

DEVICE int2 origin(const Parameters& p) {
    return 8 * int2{int(__builtin_amdgcn_workgroup_id_x()), int(__builtin_amdgcn_workgroup_id_y())} - p.shift;
}

DEVICE int2 token() { return {int(column() % 8), int(2 * band() + column() / 8)}; }
DEVICE bool is_inside(int2 at, int2 size) { return u32(at.x) < u32(size.x) && u32(at.y) < u32(size.y); }
DEVICE int index_of(int2 at, int2 size) { return at.y * size.x + at.x; }

DEVICE int reflected(int at, int length) {
    int distance = __builtin_abs(at);
#ifdef FAULT
    int mirrored = 2 * length - 1 - distance;
#else
    int mirrored = 2 * length - 2 - distance;
#endif
    return distance < length ? distance : mirrored;
}

DEVICE void load_tokens(const Parameters& p, Tile (&x)[C]) {
    int2 at = origin(p) + token();
    int index = index_of(int2{reflected(at.x, p.size.x), reflected(at.y, p.size.y)}, p.size);
    UNROLLED for (int n = 0; n < C; n++) x[n] = load(p.input[C * index + n]);
}

// ---- The layer

static __attribute__((shared)) Matrix queries[HEADS][BANDS][HEAD], keys[HEADS][BANDS][HEAD];  // a row for each token
static __attribute__((shared)) Matrix values[HEADS][BANDS][HEAD];                            // a row for each channel
static __attribute__((shared)) Row cells[16][4 * C];  // of 2x2 tokens, whose outputs lie side by side

DEVICE Tile projection(const Tile (&x)[C], int head, int which, int n) {
    Tile sum = {};
    UNROLLED for (int k = 0; k < C; k++) sum = product(prepared.qkv[head][k / 2][which][n][k % 2], x[k], sum);
    return sum;
}

// Normalise the band, and leave its queries, keys and values where the other waves find them.
DEVICE void project(const Weights& w, const Tile (&x)[C]) {
    Tile squares[C], normalised[C];
    UNROLLED for (int n = 0; n < C; n++) squares[n] = x[n] * x[n];
    half scale = __builtin_amdgcn_rsqf(sum_of(squares));
    UNROLLED for (int n = 0; n < C; n++) normalised[n] = x[n] * (scale * load(w.g1[n]));
    ROLLED for (int head = 0; head < HEADS; head++)
        ROLLED for (int n = 0; n < HEAD; n++) {
            store(queries[head][band()][n].rows[column()], projection(normalised, head, Q, n));
            store(keys[head][band()][n].rows[column()], projection(normalised, head, K, n));
            Tile value = projection(normalised, head, V, n);
            half* channels = reinterpret_cast<half*>(&values[head][band()][n]);
            UNROLLED for (int i = 0; i < 8; i++) channels[16 * (8 * side() + i) + column()] = value[i];
        }
}

// 2 to the power of a cubic that levels off at the limit, so no row maximum needs subtracting.
DEVICE Tile exponential(Tile scores) {
    constexpr half LIMIT = 21.640625, ALPHA = -0.000711917877197265625, BETA = -5.05078125;
    Tile t = clamp(scores, LIMIT);
    Tile damping = __builtin_elementwise_fma(t * t, Tile(ALPHA), Tile(1));
    return __builtin_elementwise_exp2(__builtin_elementwise_fma(t, damping, Tile(BETA)));
}

// One head's attention of the band's queries to the whole window.
DEVICE void attend(int head, Tile (&attended)[HEAD]) {
    Tile e[BANDS];
    UNROLLED for (int other = 0; other < BANDS; other++) {
        Tile scores = load(prepared.table[head][other][band()].rows[column()]);
        UNROLLED for (int k = 0; k < HEAD; k++)
            scores = product(keys[head][other][k], load(queries[head][band()][k].rows[column()]), scores);
        e[other] = exponential(scores);
    }
    half scale = __builtin_amdgcn_rcpf(sum_of(e));
    UNROLLED for (int other = 0; other < BANDS; other++)
        UNROLLED for (int n = 0; n < HEAD; n++)
            attended[n] = product(values[head][other][n], e[other] * scale, attended[n]);
}

DEVICE void add_attention(const Weights& w, Tile (&x)[C]) {
    Tile sum[C];
    UNROLLED for (int n = 0; n < C; n++) sum[n] = load(w.bo[n]);
    ROLLED for (int head = 0; head < HEADS; head++) {
        Tile attended[HEAD] = {};
        attend(head, attended);
        UNROLLED for (int k = 0; k < HEAD; k++)
            UNROLLED for (int n = 0; n < C; n++) sum[n] = product(prepared.wo[head][n][k], attended[k], sum[n]);
    }
    UNROLLED for (int n = 0; n < C; n++) x[n] = sum[n] + x[n];
}

DEVICE Tile gelu(Tile z) {
    constexpr half K1 = 0.412109375, K2 = 0.0810546875;
    Tile c = clamp(z, 2);
    Tile slope = K1 - K2 * __builtin_elementwise_abs(c);
    return z * (half(0.5) + c * slope);
}

DEVICE void add_mlp(const Weights& w, Tile (&x)[C]) {
    Tile gained[C];
    UNROLLED for (int n = 0; n < C; n++) {
        gained[n] = x[n] * load(w.g2[n]);
        x[n] += load(w.b2[n]);
    }
    ROLLED for (u32 h = 0; h < HIDDEN; h++) {
        Tile hidden = load(w.b1[h]);
        UNROLLED for (int k = 0; k < C; k++) hidden = product(prepared.w1[h][k], gained[k], hidden);
        hidden = gelu(hidden);
        UNROLLED for (int n = 0; n < C; n++) x[n] = product(prepared.w2[h / 2][n][h % 2], hidden, x[n]);
    }
}

DEVICE void store_tokens(const Parameters& p, const Tile (&y)[C]) {
    int2 own = token(), at = origin(p) + own;
    u32 cell = own.y / 2 * 4 + own.x / 2, quarter = own.y % 2 * 2 + own.x % 2;
    UNROLLED for (int n = 0; n < C; n++) store(cells[cell][C * quarter + n], y[n]);
    if (is_inside(at, p.size))
        UNROLLED for (int n = 0; n < C; n++) store(p.output[C * index_of(at, p.size) + n], y[n]);
}

// Tile n of the merged channels, for all 16 cells.
DEVICE void merge(const Parameters& p, int n) {
    Tile sum = load(p.weights->bm[n]);
    ROLLED for (int k = 0; k < 4 * C; k++) sum = product(prepared.wm[n][k], load(cells[column()][k]), sum);
    int2 at = (origin(p) >> 1) + int2{int(column() % 4), int(column() / 4)}, size = p.size >> 1;
    if (is_inside(at, size)) store(p.merged[CM * index_of(at, size) + n], sum);
}

KERNEL(32 * BANDS) void dltss_pwin_enc2_layer(const Parameters p) {
    Tile x[C];
    load_tokens(p, x);
    project(*p.weights, x);
    barrier();
    add_attention(*p.weights, x);
    add_mlp(*p.weights, x);
    store_tokens(p, x);
    barrier();
    ROLLED for (int n = band(); n < CM; n += BANDS) merge(p, n);
}
