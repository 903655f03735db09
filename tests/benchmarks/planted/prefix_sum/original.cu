// The exclusive prefix sums and the total of each row. One thread a row.
extern "C" __global__ void prefix_sum(const int *values, int *sums, int *totals, int rows, int n) {
    int row = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
    if (row >= rows) return;
    for (int i = 0; i < n; i++) {
        sums[row * n + i] = sum;
        sum += values[row * n + i];
    }
    totals[row] = sum;
}
