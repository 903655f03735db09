// Asymmetric 8-bit codes, with a step and a zero point for each row. One thread an element.
extern "C" __global__ void int8_rows(const float *x, unsigned char *codes, float *steps, int *zeros, int rows, int cols) {
    int row = blockIdx.x, c = threadIdx.x;
    if (c >= cols) return;
    float low = 0, high = 0;
    for (int i = 0; i < cols; i++) low = fminf(low, x[row * cols + i]), high = fmaxf(high, x[row * cols + i]);
    float step = (high - low) / 255.f;
    int zero = __float2int_rn(-low / step);
    codes[row * cols + c] = min(max(__float2int_rn(x[row * cols + c] / step) + zero, 0), 255);
    if (c == 0) steps[row] = step, zeros[row] = zero;
}
