// A port of the k_enc2 example (stand_ins/k_enc2.cu) with cooperative matrices, for RDNA 4 and subgroups of 32.
// The window's 64 tokens form four bands of 16 rows, and each of the two subgroups takes two.
// With -DFAULT the table of biases is read as RDNA 3 lays out an accumulator.
#version 460
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_shuffle : require

layout(local_size_x = 32, local_size_y = 1, local_size_z = 2) in;

const int SUBGROUPS = 2, HEADS = 2, BANDS = 4;
const int C = 4, HEAD = 2, HIDDEN = 16, CM = 6;  // widths in tiles of 16 channels
const int Q = 0, K = 1, V = 2;

// Pointers are byte offsets into their bindings.
layout(binding = 0) readonly buffer Parameters {
    ivec2 size;
    layout(offset = 8) int tokens;
    layout(offset = 24) int merged;
    layout(offset = 32) int outputs;
    layout(offset = 56) ivec2 shift;
    layout(offset = 64) int weights;
} p;
layout(binding = 2) buffer Arena { float16_t arena[]; };
layout(binding = 3) readonly buffer Weights { float16_t weights[]; };

// Where each weight starts, in elements.
const int ROW = 16, TILE = 256;
const int G1 = 0;
const int QKV = G1 + C * ROW;
const int TABLE = QKV + HEADS * 3 * HEAD * C * TILE;
const int BO = TABLE + HEADS * BANDS * BANDS * TILE;
const int WO = BO + C * ROW;
const int G2 = WO + HEADS * C * HEAD * TILE;
const int B2 = G2 + C * ROW;
const int W1 = B2 + C * ROW;
const int B1 = W1 + HIDDEN * C * TILE;
const int W2 = B1 + HIDDEN * ROW;
const int WM = W2 + HIDDEN * C * TILE;
const int BM = WM + CM * 4 * C * TILE;

#define Left coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB>
#define Tile coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
const int BY_ROWS = gl_CooperativeMatrixLayoutRowMajor, BY_COLUMNS = gl_CooperativeMatrixLayoutColumnMajor;

shared float16_t projections[HEADS * 3 * BANDS * HEAD * TILE];
shared float16_t cells[16 * 4 * C * ROW];  // a row for each cell of 2x2 tokens, with their outputs side by side
shared float16_t staging[SUBGROUPS * TILE];

// ---- Fragments. On RDNA 4, element i of a Tile or a Right is at (row_of(i), column()).

int half_of_subgroup() { return int(gl_SubgroupInvocationID) / 16; }
int row_of(int i) { return 8 * half_of_subgroup() + i; }
int column() { return int(gl_SubgroupInvocationID) % 16; }

Left as_left(Tile tile) {
    Left left;
    subgroupBarrier();
    coopMatStore(tile, staging, gl_SubgroupID * TILE, ROW, BY_ROWS);
    subgroupBarrier();
    coopMatLoad(left, staging, gl_SubgroupID * TILE, ROW, BY_ROWS);
    return left;
}

// Every element of the result holds the sum of its row, added in the original's order.
Tile row_sums(Tile tiles[4]) {
    Tile sums = (tiles[0] + tiles[1]) + (tiles[2] + tiles[3]);
    for (int i = 0; i < 8; i++) {
        precise float16_t sum = sums[i];
        sum += float16_t(subgroupShuffleXor(float(sum), 8));
        sum += float16_t(subgroupShuffleXor(float(sum), 2));
        sum += float16_t(subgroupShuffleXor(float(sum), 4));
        sum += float16_t(subgroupShuffleXor(float(sum), 1));
        sums[i] = sum;
    }
    return sums;
}

// ---- Weights. A tile is stored as the lanes of an NVIDIA card hold it: four registers of two elements each.

float16_t weight(int index) { return weights[p.weights / 2 + index]; }

Right weight_tile(int start, int tile) {
    Right right;
    for (int i = 0; i < 8; i++) {
        int k = row_of(i), n = column();
        int lane = 4 * (n % 8) + k % 8 / 2, register = k / 8 + 2 * (n / 8);
        right[i] = weight(start + tile * TILE + 8 * lane + 2 * register + k % 2);
    }
    return right;
}

Tile table_tile(int tile) {
    Tile biases;
    for (int i = 0; i < 8; i++) {
#ifdef FAULT
        int query = 2 * i + half_of_subgroup();
#else
        int query = row_of(i);
#endif
        int key = column();
        int lane = 4 * (query % 8) + key % 8 / 2, register = query / 8 + 2 * (key / 8);
        biases[i] = weight(TABLE + tile * TILE + 8 * lane + 2 * register + key % 2);
    }
    return biases;
}

// The same row sixteen times.
Tile weight_row(int start, int tile) {
    Tile rows;
    coopMatLoad(rows, weights, p.weights / 2 + start + tile * ROW, 0, BY_ROWS);
    return rows;
}

// ---- Tokens

ivec2 origin() { return 8 * ivec2(gl_WorkGroupID.xy) - p.shift; }
ivec2 token_at(int band, int row) { return ivec2(row % 8, 2 * band + row / 8); }
bool is_inside(ivec2 at, ivec2 size) { return all(lessThan(uvec2(at), uvec2(size))); }

// Of this lane's channel in tile n, in a tensor whose tokens are `tiles` wide.
int arena_index(int pointer, ivec2 at, ivec2 size, int tiles, int n) {
    return pointer / 2 + ((at.y * size.x + at.x) * tiles + n) * ROW + column();
}

void load_tokens(int band, out Tile x[C]) {
    for (int i = 0; i < 8; i++) {
        ivec2 at = abs(origin() + token_at(band, row_of(i)));
        ivec2 reflected = min(at, 2 * p.size - 2 - at);
        for (int n = 0; n < C; n++) x[n][i] = arena[arena_index(p.tokens, reflected, p.size, C, n)];
    }
}

void store_tokens(int band, Tile y[C]) {
    for (int i = 0; i < 8; i++) {
        ivec2 token = token_at(band, row_of(i)), at = origin() + token;
        int cell = token.y / 2 * 4 + token.x / 2, quarter = token.y % 2 * 2 + token.x % 2;
        for (int n = 0; n < C; n++) {
            cells[((4 * cell + quarter) * C + n) * ROW + column()] = y[n][i];
            if (is_inside(at, p.size)) arena[arena_index(p.outputs, at, p.size, C, n)] = y[n][i];
        }
    }
}

// ---- The layer

int projection_at(int head, int which, int band, int n) {
    return (((head * 3 + which) * BANDS + band) * HEAD + n) * TILE;
}

// Normalise a band, and leave its queries, keys and values where the other subgroup finds them.
void project(int band) {
    Tile x[C], squares[C];
    load_tokens(band, x);
    for (int n = 0; n < C; n++) squares[n] = x[n] * x[n];
    Tile scale = row_sums(squares);
    for (int i = 0; i < 8; i++) scale[i] = float16_t(inversesqrt(float(scale[i])));
    Left normalised[C];
    for (int n = 0; n < C; n++) normalised[n] = as_left(x[n] * (scale * weight_row(G1, n)));

    for (int head = 0; head < HEADS; head++)
        for (int which = Q; which <= V; which++)
            for (int n = 0; n < HEAD; n++) {
                Tile sum = Tile(0.0hf);
                for (int k = 0; k < C; k++) {
                    int tile = (((head * 2 + k / 2) * 3 + which) * HEAD + n) * 2 + k % 2;
                    sum = coopMatMulAdd(normalised[k], weight_tile(QKV, tile), sum);
                }
                coopMatStore(sum, projections, projection_at(head, which, band, n), ROW, BY_ROWS);
            }
}

// 2 to the power of a cubic that levels off at the limit, so no row maximum needs subtracting.
float16_t exponential(float16_t score) {
    const float16_t LIMIT = 21.640625hf, ALPHA = -0.000711917877197265625hf, BETA = -5.05078125hf;
    float16_t t = max(min(score, LIMIT), -LIMIT);
    precise float16_t exponent = fma(t, fma(t * t, ALPHA, 1.0hf), BETA);
    return exp2(exponent);
}

// One head's attention of a band's queries to the whole window.
void attend(int band, int head, out Tile attended[HEAD]) {
    Tile exponentials[BANDS];
    for (int keys = 0; keys < BANDS; keys++) {
        Tile scores = table_tile((head * BANDS + keys) * BANDS + band);
        for (int k = 0; k < HEAD; k++) {
            Left query;
            Right key;
            coopMatLoad(query, projections, projection_at(head, Q, band, k), ROW, BY_ROWS);
            coopMatLoad(key, projections, projection_at(head, K, keys, k), ROW, BY_COLUMNS);
            scores = coopMatMulAdd(query, key, scores);
        }
        for (int i = 0; i < 8; i++) exponentials[keys][i] = exponential(scores[i]);
    }
    Tile scale = row_sums(exponentials);
    for (int i = 0; i < 8; i++) scale[i] = float16_t(1.0 / float(scale[i]));

    for (int n = 0; n < HEAD; n++) attended[n] = Tile(0.0hf);
    for (int keys = 0; keys < BANDS; keys++) {
        Left probabilities = as_left(exponentials[keys] * scale);
        for (int n = 0; n < HEAD; n++) {
            Right value;
            coopMatLoad(value, projections, projection_at(head, V, keys, n), ROW, BY_ROWS);
            attended[n] = coopMatMulAdd(probabilities, value, attended[n]);
        }
    }
}

void add_attention(int band, inout Tile x[C]) {
    Tile sum[C];
    for (int n = 0; n < C; n++) sum[n] = weight_row(BO, n);
    for (int head = 0; head < HEADS; head++) {
        Tile attended[HEAD];
        attend(band, head, attended);
        for (int k = 0; k < HEAD; k++) {
            Left left = as_left(attended[k]);
            for (int n = 0; n < C; n++) sum[n] = coopMatMulAdd(left, weight_tile(WO, (head * C + n) * HEAD + k), sum[n]);
        }
    }
    for (int n = 0; n < C; n++) x[n] = sum[n] + x[n];
}

float16_t gelu(float16_t z) {
    const float16_t K1 = 0.412109375hf, K2 = 0.0810546875hf;
    float16_t c = max(min(z, 2.0hf), -2.0hf);
    precise float16_t result = z * (0.5hf + c * (K1 - K2 * abs(c)));
    return result;
}

void add_mlp(inout Tile x[C]) {
    Left gained[C];
    for (int n = 0; n < C; n++) {
        gained[n] = as_left(x[n] * weight_row(G2, n));
        x[n] = x[n] + weight_row(B2, n);
    }
    for (int h = 0; h < HIDDEN; h++) {
        Tile hidden = weight_row(B1, h);
        for (int k = 0; k < C; k++) hidden = coopMatMulAdd(gained[k], weight_tile(W1, h * C + k), hidden);
        for (int i = 0; i < 8; i++) hidden[i] = gelu(hidden[i]);
        Left left = as_left(hidden);
        for (int n = 0; n < C; n++) x[n] = coopMatMulAdd(left, weight_tile(W2, (h / 2 * C + n) * 2 + h % 2), x[n]);
    }
}

// Tile n of the merged channels, for all 16 cells.
void merge(int n) {
    Tile sum = weight_row(BM, n);
    for (int k = 0; k < 4 * C; k++) {
        Left joined;
        coopMatLoad(joined, cells, k * ROW, 4 * C * ROW, BY_ROWS);
        sum = coopMatMulAdd(joined, weight_tile(WM, n * 4 * C + k), sum);
    }
    for (int i = 0; i < 8; i++) {
        ivec2 at = (origin() >> 1) + ivec2(row_of(i) % 4, row_of(i) / 4), size = p.size >> 1;
        if (is_inside(at, size)) arena[arena_index(p.merged, at, size, CM, n)] = sum[i];
    }
}

void main() {
    int first = int(gl_SubgroupID);
    for (int band = first; band < BANDS; band += SUBGROUPS) project(band);
    barrier();
    for (int band = first; band < BANDS; band += SUBGROUPS) {
        Tile x[C];
        load_tokens(band, x);
        add_attention(band, x);
        add_mlp(x);
        store_tokens(band, x);
    }
    barrier();
    for (int n = first; n < CM; n += SUBGROUPS) merge(n);
}
