// out = alpha A x + beta y, for A in compressed sparse rows with 16-bit column numbers. One thread a row.
extern "C" __global__ void sparse_matvec(const int *starts, const unsigned short *columns, const float *entries,
                                         const float *x, const float *y, float *out, int rows, int cols, float alpha, float beta) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0.f;
    for (int i = starts[row]; i < starts[row + 1]; i++) sum += entries[i] * x[columns[i]];
    out[row] = fmaf(alpha, sum, beta * y[row]);
}
