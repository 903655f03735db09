// Causal attention with heads of 8, and (1 + x / 8)^8 for the exponential. One thread a query.
__device__ float score(const float *q, const float *k, float scale) {
    float dot = 0;
    for (int d = 0; d < 8; d++) dot += q[d] * k[d];
    return dot * scale;
}
extern "C" __global__ void causal_attention(const float *q, const float *k, const float *v, float *out, int n, float scale) {
    int i = threadIdx.x, head = blockIdx.x * n * 8;
    if (i >= n) return;
    float top = -1e30f, total = 0, sum[8] = {};
    for (int j = 0; j <= i; j++) top = fmaxf(top, score(q + head + i * 8, k + head + j * 8, scale));
    for (int j = 0; j <= i; j++) {
        float w = fmaxf(1.f + (score(q + head + i * 8, k + head + j * 8, scale) - top) * 0.125f, 0.f);
        w *= w, w *= w, w *= w;
        total += w;
        for (int d = 0; d < 8; d++) sum[d] += w * v[head + j * 8 + d];
    }
    for (int d = 0; d < 8; d++) out[head + i * 8 + d] = sum[d] / total;
}
