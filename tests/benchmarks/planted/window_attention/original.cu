// f16 attention over 7 neighbours, with a bias for each distance and squared ReLU weights. One thread an element.
#include <cuda_fp16.h>
extern "C" __global__ void window_attention(const __half *q, const __half *k, const __half *v, const float *bias, __half *out, int n) {
    int at = blockIdx.x * blockDim.x + threadIdx.x, i = at / 8;
    if (i >= n) return;
    float total = 0.25f, sum = 0;
    for (int j = max(i - 3, 0); j <= min(i + 3, n - 1); j++) {
        float dot = 0;
        for (int d = 0; d < 8; d++) dot += __half2float(q[i * 8 + d]) * __half2float(k[j * 8 + d]);
        float s = fmaxf(dot * 0.375f + bias[j - i + 3], 0.f), w = __half2float(__float2half_rn(s * s));
        total += w;
        sum += w * __half2float(v[j * 8 + at % 8]);
    }
    out[at] = __float2half_rn(sum / total);
}
