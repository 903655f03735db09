// Convolves 16-bit stereo sound with an odd number of taps, mirrored at its ends, and keeps every third frame.
// One thread a sample of the output.
extern "C" __global__ void fir_decimate(const short *sound, const float *taps, short *out, int frames, int length, float gain) {
    int i = blockIdx.x * blockDim.x + threadIdx.x, centre = i / 2 * 3;
    if (centre >= frames) return;
    float sum = 0.f;
    for (int k = 0; k < length; k++) {
        int at = abs(centre + length / 2 - k);
        if (at >= frames) at = 2 * (frames - 1) - at;
        sum = fmaf(taps[k], sound[2 * at + i % 2], sum);
    }
    out[i] = __float2int_rn(fminf(fmaxf(sum * gain, -32768.f), 32767.f));
}
