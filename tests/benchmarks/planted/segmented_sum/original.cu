// Inclusive sums that restart at each set bit of `heads`, which has four words a row. One thread a row.
extern "C" __global__ void segmented_sum(const float *values, const unsigned *heads, float *sums, int rows, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    float sum = 0;
    for (int i = 0; i < n; i++) {
        if (heads[row * 4 + i / 32] >> (i % 32) & 1) sum = 0;
        sum += values[row * n + i];
        sums[row * n + i] = sum;
    }
}
