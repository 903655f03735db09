// The statistics of a batch norm: each column's unbiased variance, and its running mean. One thread a column.
extern "C" __global__ void column_moments(const float *x, const float *running, float *means, float *variances,
                                          int rows, int cols, int pitch, float momentum) {
    int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= cols) return;
    float sum = 0.f, squares = 0.f;
    for (int r = 0; r < rows; r++) {
        float value = x[r * pitch + c];
        sum += value;
        squares += value * value;
    }
    float mean = sum / rows;
    means[c] = (1.f - momentum) * running[c] + momentum * mean;
    variances[c] = (squares - sum * mean) / (rows - 1);
}
