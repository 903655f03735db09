// Scales each row and rounds it to e4m3, with saturation. One thread an element.
extern "C" __global__ void fp8_cast(const float *x, const float *scales, unsigned char *codes, int rows, int cols) {
    int row = blockIdx.x, c = threadIdx.x;
    if (c >= cols) return;
    float v = x[row * cols + c] * scales[row], size = fminf(fabsf(v), 448.f);
    int exponent = max((__float_as_int(size) >> 23) - 127, -6);
    int steps = __float2int_rn(size * __int_as_float((127 + 3 - exponent) << 23));
    codes[row * cols + c] = ((exponent + 6) * 8 + steps) | (__float_as_int(v) < 0 ? 128 : 0);
}
