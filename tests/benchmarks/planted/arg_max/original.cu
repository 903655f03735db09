// The first of the largest scores in each row. One thread a row.
extern "C" __global__ void arg_max(const float *scores, int *indices, float *maxima, int rows, int cols) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    int best = 0;
    for (int c = 1; c < cols; c++)
        if (scores[row * cols + c] > scores[row * cols + best]) best = c;
    indices[row] = best;
    maxima[row] = scores[row * cols + best];
}
