// One block a row. Each thread sums a run of its own, and the runs are scanned in shared memory.
constexpr int THREADS = 64;

__device__ int block_inclusive_sum(int value, int *scratch) {
    int tid = threadIdx.x;
    scratch[tid] = value;
    __syncthreads();
    for (int distance = 1; distance < THREADS; distance *= 2) {
        int left = tid >= distance ? scratch[tid - distance] : 0;
        __syncthreads(); // all have read
        scratch[tid] += left;
        __syncthreads();
    }
    return scratch[tid];
}

extern "C" __global__ void prefix_sum(const int *values, int *sums, int *totals, int rows, int n) {
    __shared__ int scratch[THREADS];
    int base = blockIdx.x * n;
    int run = (n + THREADS - 1) / THREADS;
    int first = threadIdx.x * run;
    int last = min(first + run, n);
    int own = 0;
    for (int i = first; i < last; i++)
        own += values[base + i];
    int through = block_inclusive_sum(own, scratch);
    int running = through - own;
    for (int i = first; i < last; ++i) {
        sums[base + i] = running;
        running += values[base + i];
    }
    if (threadIdx.x == THREADS - 1)
        totals[blockIdx.x] = through;
}
