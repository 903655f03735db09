// RMS normalisation of padded rows, with a gain for each column. One thread a row.
extern "C" __global__ void rms_norm(const float *x, const float *gain, float *y, int rows, int cols, int pitch, float eps) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float squares = 0;
    for (int c = 0; c < cols; c++) squares += x[row * pitch + c] * x[row * pitch + c];
    float inverse = 1.f / sqrtf(squares / cols + eps);
    for (int c = 0; c < cols; c++) y[row * cols + c] = x[row * pitch + c] * inverse * gain[c];
}
