#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int rows; int cols; int pitch; float eps; };
layout(std430, binding = 3) readonly buffer X { float x[]; };
layout(std430, binding = 4) readonly buffer Gain { float gain[]; };
layout(std430, binding = 5) writeonly buffer Y { float y[]; };
shared float partial[2];

float workgroupSum(float value) {
    float sum = subgroupAdd(value);
    if (subgroupElect())
        partial[gl_SubgroupID] = sum;
    barrier();
    return partial[0] + partial[1];
}

void main() {
    int row = int(gl_WorkGroupID.x);
    int tid = int(gl_LocalInvocationID.x);
    int base = row * pitch;
    precise float squares = 0.0;
    for (int c = tid; c < cols; c += 64) {
        float v = x[base + c];
        squares += v * v;
    }
    float total = workgroupSum(squares);
    precise float mean = total / float(cols);
    precise float inverse = 1.0 / sqrt(mean + eps);
    for (int i = tid; i < cols; i += 64) {
        precise float unit = x[base + i] * inverse;
        y[row * cols + i] = unit * gain[i];
    }
}
