#version 460
layout(local_size_x = 16, local_size_y = 8) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 32) int rows; int cols; int pitch; float momentum; };
layout(std430, binding = 3) readonly buffer Samples { float samples[]; };
layout(std430, binding = 4) readonly buffer Running { float running[]; };
layout(std430, binding = 5) writeonly buffer Means { float means[]; };
layout(std430, binding = 6) writeonly buffer Variances { float variances[]; };
shared vec2 partial[8][16];

void main() {
    int u = int(gl_LocalInvocationID.x);
    int slice = int(gl_LocalInvocationID.y);
    int column = int(gl_WorkGroupID.x) * 16 + u;
    vec2 own = vec2(0.0);
    if (column < cols) {
        for (int r = slice; r < rows; r += 8) {
            float value = samples[r * pitch + column];
            own += vec2(value, value * value);
        }
    }
    partial[slice][u] = own;
    barrier(); // every slice is summed
    if (slice != 0 || column >= cols)
        return;
    for (int other = 1; other < 8; other++)
        own += partial[other][u];
    precise float mean = own.x / float(rows);
    precise float kept = (1.0 - momentum) * running[column];
    precise float blended = kept + momentum * mean;
    means[column] = blended;
    precise float spread = own.y - own.x * mean;
    variances[column] = spread / float(rows - 1);
}
