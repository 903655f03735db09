#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_KHR_shader_subgroup_shuffle : require
layout(local_size_x = 128) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int blocks; };
layout(std430, binding = 3) readonly buffer X { float x[]; };
layout(std430, binding = 4) writeonly buffer Codes { uint codes[]; };
layout(std430, binding = 5) writeonly buffer Scales { float scales[]; };

float scaleOf(float peak) {
    precise float exact = peak / 7.5;
    return unpackHalf2x16(packHalf2x16(vec2(exact))).x;
}

uint nibbleOf(float scaled) {
    int level = int(roundEven(scaled));
    level = clamp(level, -8, 7);
    return uint(level) & 15u;
}

void main() {
    uint lane = gl_SubgroupInvocationID;
    uint block = gl_WorkGroupID.x * 4u + gl_SubgroupID;
    if (block >= uint(blocks))
        return;
    float value = x[block * 32u + lane];
    float peak = subgroupMax(abs(value));
    float scale = scaleOf(peak);
    float inverse = scale > 0.0 ? 1.0 / scale : 0.0;
    uint word = nibbleOf(value * inverse) << (4u * (lane & 7u));
    for (uint mask = 1u; mask <= 4u; mask *= 2u)
        word |= subgroupShuffleXor(word, mask);
    if ((lane & 7u) == 0u)
        codes[block * 4u + lane / 8u] = word;
    if (lane == 0u)
        scales[block] = scale;
}
