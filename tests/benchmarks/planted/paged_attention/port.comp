#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 32) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 48) int maxPages; float scale; };
layout(std430, binding = 3) readonly buffer Queries { vec2 queries[]; };
layout(std430, binding = 4) readonly buffer Keys { uint keys[]; };
layout(std430, binding = 5) readonly buffer Values { uint values[]; };
layout(std430, binding = 6) readonly buffer Pages { int pages[]; };
layout(std430, binding = 7) readonly buffer Lengths { int lengths[]; };
layout(std430, binding = 8) writeonly buffer Result { vec2 result[]; };

int weightOf(float product) {
    precise float score = max(product * scale, 0.0);
    int rounded = int(roundEven(score * score));
    return min(rounded, 127) + 1;
}

void main() {
    int lane = int(gl_LocalInvocationID.x);
    int head = int(gl_WorkGroupID.x);
    int sequence = int(gl_WorkGroupID.y);
    int cachedHead = head / 2;
    int own = (sequence * 4 + head) * 4;
    vec2 sums[4] = vec2[](vec2(0.0), vec2(0.0), vec2(0.0), vec2(0.0));
    int total = 0;
    for (int token = lane; token < lengths[sequence]; token += 32) {
        int page = pages[sequence * maxPages + (token >> 2)];
        int at = page * 32 + cachedHead * 16 + (token & 3) * 4;
        float product = 0.0;
        for (int i = 0; i < 4; i++)
            product += dot(queries[own + i], unpackHalf2x16(keys[at + i]));
        int weight = weightOf(product);
        total += weight;
        for (int i = 0; i < 4; i++)
            sums[i] += float(weight) * unpackHalf2x16(values[at + i]);
    }
    total = subgroupAdd(total);
    for (int i = 0; i < 4; i++) {
        vec2 sum = subgroupAdd(sums[i]);
        if (lane == i)
            result[own + i] = sum / float(total);
    }
}
