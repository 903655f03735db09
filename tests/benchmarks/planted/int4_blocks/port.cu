// One thread a word of codes, so four threads share a block.
#include <cuda_fp16.h>

__device__ unsigned nibble_of(float value, float inverse) {
    int level = __float2int_rn(value * inverse);
    level = max(-8, min(level, 7));
    return level & 0xf;
}

extern "C" __global__ void int4_blocks(const float *x, unsigned *codes, float *scales, int blocks) {
    int word = blockIdx.x * blockDim.x + threadIdx.x;
    int block = word >> 2;
    bool live = block < blocks;
    float held[8];
    float peak = 0.f;
    for (int i = 0; i < 8; i++) {
        held[i] = live ? x[word * 8 + i] : 0.f;
        peak = fmaxf(peak, fabsf(held[i]));
    }
    peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(0xffffffff, peak, 2));
    if (!live)
        return;
    float scale = __half2float(__float2half_rn(peak / 7.5f));
    float inverse = scale > 0.f ? 1.f / scale : 0.f;
    unsigned packed = 0;
    for (int i = 7; i >= 0; i--)
        packed = packed << 4 | nibble_of(held[i], inverse);
    codes[word] = packed;
    if (word % 4 == 0)
        scales[block] = scale;
}
