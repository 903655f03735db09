// A convolution's 32-bit sums as [channel][pixel], to int8 as [pixel][channel]. Each channel has a Q31 multiplier and
// a shift, which rounds ties away from zero. One thread an output.
extern "C" __global__ void requantise(const int *sums, const int *biases, const int *multipliers, const int *shifts,
                                      signed char *out, int channels, int pixels, int zero_point) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, c = i % channels, p = i / channels;
    if (p >= pixels) return;
    int scaled = ((long long)(sums[c * pixels + p] + biases[c]) * multipliers[c] + (1ll << 30)) >> 31;
    int size = (abs(scaled) + (1 << shifts[c] >> 1)) >> shifts[c];
    out[i] = min(max((scaled < 0 ? -size : size) + zero_point, -127), 127);
}
