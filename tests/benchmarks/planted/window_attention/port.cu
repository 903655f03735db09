// One thread a token. A block stages its keys, with a halo, in shared memory.
#include <cuda_fp16.h>
constexpr int TILE = 32, RADIUS = 3;

__device__ float weight_of(float dot, float bias) {
    float score = dot * 0.375f + bias;
    float positive = fmaxf(score, 0.f);
    return __half2float(__float2half_rn(positive * positive));
}

extern "C" __global__ void window_attention(const __half *q, const __half *k, const __half *v, const float *bias, __half *out, int n) {
    __shared__ float keys[TILE + 2 * RADIUS][8];
    int first = blockIdx.x * TILE;
    for (int e = threadIdx.x; e < (TILE + 2 * RADIUS) * 8; e += TILE) {
        int source = first + e / 8 - RADIUS;
        keys[e / 8][e % 8] = source >= 0 && source < n ? __half2float(k[source * 8 + e % 8]) : 0.f;
    }
    __syncthreads();
    int token = first + threadIdx.x;
    if (token >= n)
        return;
    float total = 0.25f;
    float sum[8] = {};
    for (int tap = 0; tap <= 2 * RADIUS; tap++) {
        int other = token + tap - RADIUS;
        if (other < 0 || other >= n)
            continue;
        float dot = 0.f;
        for (int d = 0; d < 8; d++)
            dot += __half2float(q[token * 8 + d]) * keys[threadIdx.x + tap][d];
        float weight = weight_of(dot, bias[tap]);
        total += weight;
        for (int d = 0; d < 8; d++)
            sum[d] += weight * __half2float(v[other * 8 + d]);
    }
    for (int d = 0; d < 8; d++)
        out[token * 8 + d] = __float2half_rn(sum[d] / total);
}
