#version 460
#extension GL_KHR_shader_subgroup_shuffle : require
layout(local_size_x = 4, local_size_y = 16) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 40) int n; };
layout(std430, binding = 3) readonly buffer Queries { uint queries[]; };
layout(std430, binding = 4) readonly buffer Keys { uint keys[]; };
layout(std430, binding = 5) readonly buffer Values { uint values[]; };
layout(std430, binding = 6) readonly buffer Bias { float bias[]; };
layout(std430, binding = 7) writeonly buffer Result { uint result[]; };
const int RADIUS = 3;

float roundToHalf(float x) {
    return unpackHalf2x16(packHalf2x16(vec2(x, 0.0))).x;
}

// Four neighbouring lanes hold a token, two channels each.
float tokenSum(float x) {
    x += subgroupShuffleXor(x, 1u);
    x += subgroupShuffleXor(x, 2u);
    return x;
}

void main() {
    int pair = int(gl_LocalInvocationID.x);
    int token = int(gl_WorkGroupID.x) * 16 + int(gl_LocalInvocationID.y);
    vec2 query = unpackHalf2x16(queries[min(token, n - 1) * 4 + pair]);
    precise float total = 0.25;
    precise vec2 sum = vec2(0.0);
    for (int delta = -RADIUS; delta <= RADIUS; delta++) {
        int other = clamp(token + delta, 0, n - 1);
        vec2 key = unpackHalf2x16(keys[other * 4 + pair]);
        float product = tokenSum(query.x * key.x + query.y * key.y);
        precise float score = product * 0.375 + bias[RADIUS + delta];
        float positive = max(score, 0.0);
        float weight = roundToHalf(positive * positive);
        if (other == token + delta) {
            total += weight;
            sum += weight * unpackHalf2x16(values[other * 4 + pair]);
        }
    }
    if (token < n)
        result[token * 4 + pair] = packHalf2x16(sum / total);
}
