#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 128) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int rows; int n; };
layout(std430, binding = 3) readonly buffer Values { int values[]; };
layout(std430, binding = 4) writeonly buffer Sums { int sums[]; };
layout(std430, binding = 5) writeonly buffer Totals { int totals[]; };
shared int subtotals[4];

void main() {
    int row = int(gl_WorkGroupID.x);
    int tid = int(gl_LocalInvocationID.x);
    int carry = 0;
    for (int start = 0; start < n; start += 128) {
        int i = start + tid;
        int value = i < n ? values[row * n + i] : 0;
        int before = subgroupExclusiveAdd(value);
        if (gl_SubgroupInvocationID == 31u)
            subtotals[gl_SubgroupID] = before + value;
        barrier();
        int offset = carry;
        for (uint s = 0u; s < 4u; s++) {
            if (s < gl_SubgroupID)
                offset += subtotals[s];
            carry += subtotals[s];
        }
        if (i < n)
            sums[row * n + i] = offset + before;
        barrier();
    }
    if (tid == 0)
        totals[row] = carry;
}
