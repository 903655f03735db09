#version 460
#extension GL_KHR_shader_subgroup_shuffle : require
layout(local_size_x = 32, local_size_y = 4) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int rows; int cols; };
layout(std430, binding = 3) readonly buffer Scores { float scores[]; };
layout(std430, binding = 4) writeonly buffer Indices { int indices[]; };
layout(std430, binding = 5) writeonly buffer Maxima { float maxima[]; };

bool beats(float value, int index, float best, int bestIndex) {
    if (value == best)
        return index < bestIndex;
    return value > best;
}

void main() {
    int lane = int(gl_LocalInvocationID.x);
    int row = int(gl_WorkGroupID.x) * 4 + int(gl_LocalInvocationID.y);
    if (row >= rows)
        return;
    float best = -3.0e38;
    int bestIndex = 0;
    for (int c = lane; c < cols; c += 32) {
        float value = scores[row * cols + c];
        if (value > best) {
            best = value;
            bestIndex = c;
        }
    }
    for (uint mask = 1u; mask < 32u; mask <<= 1) {
        float other = subgroupShuffleXor(best, mask);
        int otherIndex = subgroupShuffleXor(bestIndex, mask);
        if (beats(other, otherIndex, best, bestIndex)) {
            best = other;
            bestIndex = otherIndex;
        }
    }
    if (lane == 0) {
        indices[row] = bestIndex;
        maxima[row] = best;
    }
}
