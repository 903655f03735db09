// One warp a row, and two columns a lane in each step.
__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance >>= 1)
        value += __shfl_xor_sync(0xffffffff, value, distance);
    return value;
}

__device__ float inverse_rms(float squares, int count, float eps) {
    float mean = squares / count;
    float rms = sqrtf(mean + eps);
    return 1.f / rms;
}

extern "C" __global__ void rms_norm(const float *x, const float *gain, float *y, int rows, int cols, int pitch, float eps) {
    int lane = threadIdx.x;
    int row = blockIdx.x * 2 + threadIdx.y;
    if (row >= rows)
        return;
    const float2 *pairs = (const float2 *)(x + row * pitch);
    float squares = 0.f;
    for (int p = lane; p < cols / 2; p += 32) {
        float2 v = pairs[p];
        squares += v.x * v.x;
        squares += v.y * v.y;
    }
    float inverse = inverse_rms(warp_sum(squares), cols, eps);
    float *out = y + row * cols;
    for (int p = lane; 2 * p < cols; p += 32) {
        float2 v = pairs[p];
        out[2 * p] = v.x * inverse * gain[2 * p];
        out[2 * p + 1] = v.y * inverse * gain[2 * p + 1];
    }
}
