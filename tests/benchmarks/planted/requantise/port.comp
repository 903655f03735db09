#version 460
layout(local_size_x = 16, local_size_y = 2) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 40) int channels; int pixels; int zeroPoint; };
layout(std430, binding = 3) readonly buffer Sums { int sums[]; };
layout(std430, binding = 4) readonly buffer Biases { int biases[]; };
layout(std430, binding = 5) readonly buffer Multipliers { int multipliers[]; };
layout(std430, binding = 6) readonly buffer Shifts { int shifts[]; };
layout(std430, binding = 7) writeonly buffer Result { uint result[]; };

int timesQ31(int value, int multiplier) {
    int high, low;
    imulExtended(value, multiplier, high, low);
    int topBits = int(uint(low) >> 30);
    return 2 * high + ((topBits + 1) >> 1);
}

int roundingShift(int value, int shift) {
    int mask = (1 << shift) - 1;
    int threshold = (mask >> 1) + (value < 0 ? 1 : 0);
    return (value >> shift) + ((value & mask) > threshold ? 1 : 0);
}

void main() {
    int pixel = int(gl_GlobalInvocationID.x);
    int quad = int(gl_GlobalInvocationID.y);
    int quads = channels / 4;
    if (pixel >= pixels || quad >= quads)
        return;
    uint word = 0u;
    for (int k = 0; k < 4; k++) {
        int channel = 4 * quad + k;
        int biased = sums[channel * pixels + pixel] + biases[channel];
        int scaled = timesQ31(biased, multipliers[channel]);
        int level = roundingShift(scaled, shifts[channel]) + zeroPoint;
        int code = clamp(level, -127, 127);
        word |= uint(code & 255) << (8 * k);
    }
    result[pixel * quads + quad] = word;
}
