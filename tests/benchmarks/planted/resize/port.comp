#version 460
layout(local_size_x = 16, local_size_y = 4) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 16) int inWidth; int inHeight; int width; int height; };
layout(std430, binding = 3) readonly buffer Source { vec2 source[]; };
layout(std430, binding = 4) writeonly buffer Target { vec2 target[]; };

float sourcePosition(int index, int from, int to) {
    precise float ratio = float(from) / float(to);
    precise float position = (float(index) + 0.5) * ratio - 0.5;
    return max(position, 0.0);
}

vec2 blend(vec2 a, vec2 b, float t) {
    precise vec2 mixed = a + (b - a) * t;
    return mixed;
}

vec2 sampleRow(int row, float x) {
    int left = int(x);
    int right = min(left + 1, inWidth - 1);
    return blend(source[row * inWidth + left], source[row * inWidth + right], x - float(left));
}

void main() {
    int column = int(gl_GlobalInvocationID.x);
    if (column >= width)
        return;
    float x = sourcePosition(column, inWidth, width);
    // Each thread makes two rows.
    for (int k = 0; k < 2; k++) {
        int row = int(gl_GlobalInvocationID.y) * 2 + k;
        if (row >= height)
            break;
        float y = sourcePosition(row, inHeight, height);
        int upper = int(y);
        vec2 top = sampleRow(upper, x);
        vec2 bottom = sampleRow(min(upper + 1, inHeight - 1), x);
        target[row * width + column] = blend(top, bottom, y - float(upper));
    }
}
