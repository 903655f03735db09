#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 32, local_size_y = 2) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 24) int rows; int cols; float scale; };
layout(std430, binding = 3) readonly buffer Logits { float logits[]; };
layout(std430, binding = 4) readonly buffer Lengths { int lengths[]; };
layout(std430, binding = 5) writeonly buffer Result { float result[]; };

int fixedExp2(float x) {
    float bounded = max(x, -20.0);
    float whole = floor(bounded);
    precise float f = bounded - whole;
    precise float power = 1.0 + f * (0.6565 + f * 0.3435);
    return int(power * 65536.0) >> int(-whole);
}

void main() {
    int lane = int(gl_LocalInvocationID.x);
    int row = int(gl_WorkGroupID.x * 2u + gl_LocalInvocationID.y);
    if (row >= rows)
        return;
    int count = lengths[row];
    float held[3];
    float top = -1.0e30;
    for (int k = 0; k < 3; k++) {
        int c = lane + 32 * k;
        held[k] = c < count ? logits[row * cols + c] : -1.0e30;
        top = max(top, held[k]);
    }
    top = subgroupMax(top);
    int weights[3];
    int total = 0;
    for (int k = 0; k < 3; k++) {
        precise float exponent = (held[k] - top) * scale;
        weights[k] = fixedExp2(exponent);
        total += weights[k];
    }
    total = subgroupAdd(total);
    for (int k = 0; k < 3; k++) {
        int c = lane + 32 * k;
        if (c < cols)
            result[row * cols + c] = float(weights[k]) / float(total);
    }
}
