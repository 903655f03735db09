// Lists the large values of each row in order, up to a capacity, and counts them all. One thread a row.
extern "C" __global__ void compact(const float *values, int *columns, float *kept, int *counts, int rows, int n, int capacity,
                                   float threshold) {
    int row = blockIdx.x * blockDim.x + threadIdx.x, count = 0;
    if (row >= rows) return;
    for (int i = 0; i < n; i++) {
        float v = values[row * n + i];
        if (fabsf(v) < threshold) continue;
        if (count < capacity) {
            columns[row * capacity + count] = i;
            kept[row * capacity + count] = v;
        }
        count++;
    }
    counts[row] = count;
}
