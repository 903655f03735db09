#version 460
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_shuffle_relative : require
layout(local_size_x = 32, local_size_y = 2) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int rows; int n; };
layout(std430, binding = 3) readonly buffer Values { float values[]; };
layout(std430, binding = 4) readonly buffer Heads { uint heads[]; };
layout(std430, binding = 5) writeonly buffer Sums { float sums[]; };

uint headAt(int row, int i) {
    uint word = heads[row * 4 + (i >> 5)];
    return (word >> (i & 31)) & 1u;
}

void main() {
    int lane = int(gl_LocalInvocationID.x);
    int row = int(gl_GlobalInvocationID.y) + 2 * int(gl_WorkGroupID.x);
    float carry = 0.0;
    for (int start = 0; start < n; start += 32) {
        int i = start + lane;
        precise float sum = i < n ? values[row * n + i] : 0.0;
        uint closed = headAt(row, i);
        for (int distance = 1; distance < 32; distance <<= 1) {
            float left = subgroupShuffleUp(sum, distance);
            uint leftClosed = subgroupShuffleUp(closed, distance);
            if (lane >= distance) {
                if (closed == 0u)
                    sum += left;
                closed |= leftClosed;
            }
        }
        if (closed == 0u) sum += carry;
        if (i < n)
            sums[row * n + i] = sum;
        carry = subgroupShuffle(sum, 31u);
    }
}
