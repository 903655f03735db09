// A block turns a tile of 16 pixels round in shared memory, so that both its loads and its stores are contiguous.
constexpr int TILE = 16;

__device__ int rescale(int value, int multiplier, int shift) {
    long long product = (long long)value * multiplier;
    int scaled = (product + 0x40000000) >> 31;
    int nudge = (1 << shift) / 2;
    if (scaled < 0)
        return -((nudge - scaled) >> shift);
    return (scaled + nudge) >> shift;
}

extern "C" __global__ void requantise(const int *sums, const int *biases, const int *multipliers, const int *shifts,
                                      signed char *out, int channels, int pixels, int zero_point) {
    __shared__ int tile[TILE][25];
    int first = blockIdx.x * TILE;
    int count = min(TILE, pixels - first);
    int p = threadIdx.x % TILE;
    for (int c = threadIdx.x / TILE; c < channels; c += 4) {
        if (p >= count)
            break;
        int sum = sums[c * pixels + first + p];
        sum += biases[c];
        tile[p][c] = rescale(sum, multipliers[c], shifts[c]);
    }
    __syncthreads(); // the tile is whole
    signed char *target = out + first * channels;
    for (int i = threadIdx.x; i < count * channels; i += 64) {
        int level = tile[i / channels][i % channels] + zero_point;
        level = max(level, -127);
        target[i] = min(level, 127);
    }
}
