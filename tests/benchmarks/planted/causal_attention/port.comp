#version 460
layout(local_size_x = 8, local_size_y = 8) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 32) int n; float scale; };
layout(std430, binding = 3) readonly buffer Queries { float queries[]; };
layout(std430, binding = 4) readonly buffer Keys { float keys[]; };
layout(std430, binding = 5) readonly buffer Values { float values[]; };
layout(std430, binding = 6) writeonly buffer Result { float result[]; };
shared float scores[8][24];

float softExp(float x) {
    precise float w = max(1.0 + x * 0.125, 0.0);
    for (int i = 0; i < 3; i++)
        w *= w;
    return w;
}

void main() {
    int column = int(gl_LocalInvocationID.x);
    int slot = int(gl_LocalInvocationID.y);
    int query = min(int(gl_WorkGroupID.x) * 8 + slot, n - 1);
    int head = int(gl_WorkGroupID.y) * n * 8;
    for (int key = column; key < n; key += 8) {
        precise float product = 0.0;
        for (int d = 7; d >= 0; d--)
            product += queries[head + query * 8 + d] * keys[head + key * 8 + d];
        bool visible = key <= query;
        scores[slot][key] = visible ? product * scale : -1.0e30;
    }
    barrier();
    float top = -1.0e30;
    for (int key = 0; key < n; key++)
        top = max(top, scores[slot][key]);
    precise float total = 0.0;
    precise float sum = 0.0;
    for (int key = 0; key <= query; key++) {
        float weight = softExp(scores[slot][key] - top);
        total += weight;
        sum += weight * values[head + key * 8 + column];
    }
    if (int(gl_WorkGroupID.x) * 8 + slot < n)
        result[head + query * 8 + column] = sum / total;
}
