#version 460
#extension GL_KHR_shader_subgroup_shuffle_relative : require
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 48) int rows; int cols; float alpha; float beta; };
layout(std430, binding = 3) readonly buffer Starts { int starts[]; };
layout(std430, binding = 4) readonly buffer Columns { uint columnPairs[]; };
layout(std430, binding = 5) readonly buffer Entries { float entries[]; };
layout(std430, binding = 6) readonly buffer X { float x[]; };
layout(std430, binding = 7) readonly buffer Y { float y[]; };
layout(std430, binding = 8) writeonly buffer Result { float result[]; };
shared float cached[320];

uint columnOf(int i) {
    uint word = columnPairs[i >> 1];
    return (word >> (16 * (i & 1))) & 0xffffu;
}

void main() {
    int tid = int(gl_LocalInvocationID.x);
    for (int c = tid; c < cols; c += 64)
        cached[c] = x[c];
    barrier();
    int member = tid % 4;
    int row = int(gl_WorkGroupID.x) * 16 + tid / 4;
    int begin = 0;
    int end = 0;
    if (row < rows) {
        begin = starts[row];
        end = starts[row + 1];
    }
    float sum = 0.0;
    for (int i = begin + member; i < end; i += 4)
        sum += entries[i] * cached[columnOf(i)];
    sum += subgroupShuffleDown(sum, 2u);
    sum += subgroupShuffleDown(sum, 1u);
    if (member == 0 && row < rows) {
        precise float carried = beta * y[row];
        precise float total = fma(alpha, sum, carried);
        result[row] = total;
    }
}
