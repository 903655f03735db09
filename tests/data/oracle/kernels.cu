// Everyday kernels. Each takes (in, out), with 4,096 words of input.

// 24 x 24 matrices, in tiles that overhang.
extern "C" __global__ void tiled_product(const float *in, float *out) {
    __shared__ float a[16][17], b[16][17];
    int x = threadIdx.x, y = threadIdx.y, column = blockIdx.x * 16 + x, row = blockIdx.y * 16 + y;
    float sum = 0;
    for (int k = 0; k < 24; k += 16) {
        a[y][x] = row < 24 && k + x < 24 ? in[row * 24 + k + x] : 0;
        b[y][x] = column < 24 && k + y < 24 ? in[1024 + (k + y) * 24 + column] : 0;
        __syncthreads();
        for (int i = 0; i < 16; i++)
            sum = fmaf(a[y][i], b[i][x], sum);
        __syncthreads();
    }
    if (row < 24 && column < 24)
        out[row * 24 + column] = sum;
}

extern "C" __global__ void bitonic_sort(const uint64_t *in, uint64_t *out) {
    extern __shared__ uint64_t keys[];
    unsigned own = threadIdx.x, id = blockIdx.x * blockDim.x + own;
    keys[own] = in[id];
    __syncthreads();
    for (unsigned run = 2; run <= blockDim.x; run *= 2) {
        for (unsigned distance = run / 2; distance; distance /= 2) {
            unsigned other = own ^ distance;
            if (other > own && (keys[own] > keys[other]) == !(own & run)) {
                uint64_t held = keys[own];
                keys[own] = keys[other];
                keys[other] = held;
            }
            __syncthreads();
        }
    }
    out[id] = keys[own];
}

extern "C" __global__ void gravity(const float4 *bodies, double4 *out) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    float4 own = bodies[id];
    double4 pull = {};
    for (int i = 0; i < 12; i++) {
        double x = bodies[i].x - own.x, y = bodies[i].y - own.y, z = bodies[i].z - own.z;
        double distance = sqrt(x * x + y * y + z * z + 0.01), strength = bodies[i].w / (distance * distance * distance);
        pull = make_double4(fma(x, strength, pull.x), fma(y, strength, pull.y), fma(z, strength, pull.z), fmax(pull.w, distance));
    }
    out[id] = pull;
}

extern "C" __global__ void mandelbrot(const float *in, uchar4 *out) {
    int column = blockIdx.x * blockDim.x + threadIdx.x, row = blockIdx.y * blockDim.y + threadIdx.y, steps = 0;
    float2 c = make_float2(column / 10.f - 2, row / 7.f - 1), z = c;
    while (z.x * z.x + z.y * z.y < 4 && ++steps < 40)
        z = make_float2(z.x * z.x - z.y * z.y + c.x, 2 * z.x * z.y + c.y);
    out[row * gridDim.x * blockDim.x + column] = make_uchar4(steps * 6, __saturatef(z.x) * 255, steps % 7, 255);
}

__device__ unsigned rotated(unsigned word, int by) { return word << by | word >> 32 - by; }

extern "C" __global__ void chacha(const uint4 *in, uint4 *out) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    union { uint4 rows[4]; unsigned words[16]; } state;
    for (int i = 0; i < 4; i++)
        state.rows[i] = in[4 * id + i];
    for (int round = 0; round < 4; round++) {
        for (int i = 0, skew = round % 2; i < 4; i++) {
            unsigned &a = state.words[i], &b = state.words[4 + (i + skew) % 4];
            unsigned &c = state.words[8 + (i + 2 * skew) % 4], &d = state.words[12 + (i + 3 * skew) % 4];
            d = rotated(d ^ (a += b), 16);
            b = rotated(b ^ (c += d), 12);
            d = rotated(d ^ (a += b), 8);
            b = rotated(b ^ (c += d), 7);
        }
    }
    for (int i = 0; i < 4; i++)
        out[4 * id + i] = state.rows[i];
}

extern "C" __global__ void byte_counts(const uint8_t *in, unsigned *out) {
    __shared__ unsigned counts[256];
    for (int i = threadIdx.x; i < 256; i += blockDim.x)
        counts[i] = 0;
    __syncthreads();
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < 1500; i += gridDim.x * blockDim.x)
        atomicAdd(counts + in[i], 1);
    __syncthreads();
    for (int i = threadIdx.x; i < 256; i += blockDim.x) {
        atomicAdd(out + i, counts[i]);
        atomicMax(out + 256, counts[i] << 8 | i);
    }
}

// A warp a row.
extern "C" __global__ void half_layer_norm(const float2 *in, __half2 *out) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    __half2 x = __floats2half2_rn(in[id].x, in[id].y), sums = x;
    for (int distance = 16; distance; distance /= 2)
        sums = __hadd2(sums, __shfl_xor_sync(~0u, sums, distance));
    x = __hsub2(x, __hmul(__hadd(sums.x, sums.y), __float2half(1.f / 64)));
    float squares = fmaf(x.x, x.x, __half2float(x.y) * __half2float(x.y));
    for (int distance = 16; distance; distance /= 2)
        squares += __shfl_down_sync(~0u, squares, distance);
    __half scale = __float2half(1 / sqrtf(__shfl_sync(~0u, squares, 0) / 64 + 1e-5f));
    out[id] = __hmax2(__hfma2(x, scale, __float2half(0.3f)), __float2half(-1.f));
}

// Pushes the positive values of each warp to its front.
extern "C" __global__ void partition(const float *in, float *out) {
    int id = blockIdx.x * blockDim.x + threadIdx.x, lane = id % 32;
    unsigned kept = __ballot_sync(~0u, in[id] > 0);
    int before = __popc(kept & (1u << lane) - 1);
    out[id - lane + (in[id] > 0 ? before : __popc(kept) + lane - before)] = in[id];
}

struct Bezout { int64_t divisor, x, y; };

__device__ __attribute__((noinline)) Bezout euclid(int64_t a, int64_t b) {
    if (b == 0)
        return {a, 1, 0};
    Bezout next = euclid(b, a % b);
    return {next.divisor, next.y, next.x - a / b * next.y};
}

extern "C" __global__ void recursion(const unsigned *in, Bezout *out) {
    int id = blockIdx.x * blockDim.x + threadIdx.x;
    out[id] = euclid(int64_t(in[id]) << 9, in[id + 100] % 500);
}

__device__ short weights[27] = {1, -2, 3, 4, 5, -6, 7, 8, 9, 10, -11, 12, 13, -140, 15, 16, 17, 18, -19, 20, 21, 22, 23, 24, -25, 26, 27};

// On a torus of 6 x 10 x 8 bytes.
extern "C" __global__ void stencil(const int8_t *in, short *out) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y, z = blockIdx.z * blockDim.z + threadIdx.z;
    int sum = 0;
    for (int i = 0; i < 27; i++)
        sum += weights[i] * in[((z + i / 9) % 8 * 10 + (y + i / 3 % 3) % 10) * 6 + (x + i % 3) % 6];
    out[(z * 10 + y) * 6 + x] = min(max(sum * 3, -32768), 32767);
}
