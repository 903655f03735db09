// One block of 64 threads a row, with trees in shared memory.
__device__ int fixed_exp2(float x) {
    float bounded = fmaxf(x, -20.f);
    int whole = __float2int_rd(bounded);
    float f = bounded - whole;
    float power = 1.f + f * (0.6565f + f * 0.3435f);
    return __float2int_rz(power * 65536.f) >> -whole;
}

extern "C" __global__ void softmax(const float *logits, const int *lengths, float *out, int rows, int cols, float scale) {
    __shared__ float tops[64];
    __shared__ int weights[96];
    __shared__ int total;
    int tid = threadIdx.x;
    int length = lengths[blockIdx.x];
    const float *row = logits + blockIdx.x * cols;
    float top = -1e30f;
    for (int c = tid; c < length; c += 64)
        top = fmaxf(top, row[c]);
    tops[tid] = top;
    if (tid == 0)
        total = 0;
    __syncthreads();
    for (int half = 32; half > 0; half /= 2) {
        if (tid < half)
            tops[tid] = fmaxf(tops[tid], tops[tid + half]);
        __syncthreads();
    }
    int own = 0;
    for (int c = tid; c < cols; c += 64) {
        float exponent = (row[c] - tops[0]) * scale;
        weights[c] = c < length ? fixed_exp2(exponent) : 0;
        own += weights[c];
    }
    atomicAdd(&total, own);
    __syncthreads();
    for (int c = tid; c < cols; c += 64)
        out[blockIdx.x * cols + c] = (float)weights[c] / total;
}
