// A weighted histogram of each channel; outliers go to the end bins. One thread a bin.
extern "C" __global__ void histogram(const float *samples, const int *weights, int *counts, int n, float low, float density) {
    int bin = threadIdx.x, total = 0;
    if (bin >= 24) return;
    for (int i = 0; i < n; i++) {
        int at = (int)floorf((samples[blockIdx.x * n + i] - low) * density);
        if (min(max(at, 0), 23) == bin) total += weights[i];
    }
    counts[blockIdx.x * 24 + bin] = total;
}
