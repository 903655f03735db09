#version 460
layout(local_size_x = 8, local_size_y = 4) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int rows; int cols; };
layout(std430, binding = 3) readonly buffer X { float x[]; };
layout(std430, binding = 4) readonly buffer Scales { float scales[]; };
layout(std430, binding = 5) writeonly buffer Codes { uint codes[]; };

uint roundNormal(uint bits) {
    uint odd = (bits >> 20) & 1u;
    uint rounded = bits + 0x7ffffu + odd;
    return (rounded >> 20) - ((127u - 7u) << 3);
}

uint toE4m3(float value) {
    uint negative = (floatBitsToUint(value) >> 24) & 0x80u;
    float size = min(abs(value), 448.0);
    uint code;
    if (size < 0.015625)
        code = uint(roundEven(size * 512.0));
    else
        code = roundNormal(floatBitsToUint(size));
    return negative | code;
}

void main() {
    int word = int(gl_GlobalInvocationID.x);
    int row = int(gl_GlobalInvocationID.y);
    if (row >= rows || word * 4 >= cols)
        return;
    float scale = scales[row];
    uint four = 0u;
    for (int b = 0; b < 4; b++) {
        precise float value = x[row * cols + word * 4 + b] * scale;
        four |= toE4m3(value) << (8 * b);
    }
    codes[row * (cols / 4) + word] = four;
}
