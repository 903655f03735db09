// Blocks of 32 values as two's-complement nibbles, with a scale that is rounded to f16. One thread a block.
#include <cuda_fp16.h>
extern "C" __global__ void int4_blocks(const float *x, unsigned *codes, float *scales, int blocks) {
    int block = blockIdx.x * blockDim.x + threadIdx.x;
    if (block >= blocks) return;
    float peak = 0;
    for (int i = 0; i < 32; i++) peak = fmaxf(peak, fabsf(x[block * 32 + i]));
    float scale = __half2float(__float2half_rn(peak / 7.5f)), inverse = scale > 0 ? 1.f / scale : 0.f;
    scales[block] = scale;
    for (int w = 0; w < 4; w++) {
        unsigned word = 0;
        for (int i = 0; i < 8; i++)
            word |= (min(max(__float2int_rn(x[block * 32 + w * 8 + i] * inverse), -8), 7) & 15u) << 4 * i;
        codes[block * 4 + w] = word;
    }
}
