#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 32, local_size_y = 2) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 32) int rows; int cols; };
layout(std430, binding = 3) readonly buffer Quads { vec4 quads[]; };
layout(std430, binding = 4) writeonly buffer Codes { uint codes[]; };
layout(std430, binding = 5) writeonly buffer Steps { float steps[]; };
layout(std430, binding = 6) writeonly buffer Zeros { int zeros[]; };

uint encode(float value, float quantum, int zero) {
    int level = int(roundEven(value / quantum));
    return uint(clamp(level + zero, 0, 255));
}

void main() {
    int lane = int(gl_LocalInvocationID.x);
    int row = int(gl_WorkGroupID.x * 2u + gl_LocalInvocationID.y);
    int words = cols / 4;
    float low = 0.0;
    float high = 0.0;
    for (int w = lane; w < words; w += 32) {
        vec4 v = quads[row * words + w];
        low = min(low, min(min(v.x, v.y), min(v.z, v.w)));
        high = max(high, max(max(v.x, v.y), max(v.z, v.w)));
    }
    low = subgroupMin(low);
    high = subgroupMax(high);
    precise float quantum = (high - low) / 255.0;
    int zero = int(roundEven(-low / quantum));
    for (int w = lane; w < words; w += 32) {
        vec4 four = quads[row * words + w];
        uint word = 0u;
        for (int b = 0; b < 4; b++)
            word |= encode(four[b], quantum, zero) << (8 * b);
        codes[row * words + w] = word;
    }
    if (lane == 0) {
        steps[row] = quantum;
        zeros[row] = zero;
    }
}
