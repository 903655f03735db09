#version 460
#extension GL_KHR_shader_subgroup_ballot : require
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 32) int rows; int n; int capacity; float threshold; };
layout(std430, binding = 3) readonly buffer Values { float values[]; };
layout(std430, binding = 4) writeonly buffer Columns { int columns[]; };
layout(std430, binding = 5) writeonly buffer Kept { float kept[]; };
layout(std430, binding = 6) writeonly buffer Counts { int counts[]; };
shared int found[2];

bool isLarge(float value) {
    return abs(value) >= threshold;
}

void main() {
    int row = int(gl_WorkGroupID.x);
    uint lane = gl_SubgroupInvocationID;
    int written = 0;
    for (int start = 0; start < n; start += 64) {
        int i = start + int(gl_LocalInvocationID.x);
        float value = i < n ? values[row * n + i] : 0.0;
        bool keep = isLarge(value);
        uint votes = subgroupBallot(keep).x;
        uint below = (1u << lane) - 1u;
        if (lane == 0u)
            found[gl_SubgroupID] = bitCount(votes);
        barrier();
        int slot = written + bitCount(votes & below);
        if (gl_SubgroupID == 1u)
            slot += found[0];
        if (keep && slot < capacity) {
            columns[row * capacity + slot] = i;
            kept[row * capacity + slot] = value;
        }
        written += found[0] + found[1];
        barrier();
    }
    if (gl_LocalInvocationID.x == 0u)
        counts[row] = written;
}
