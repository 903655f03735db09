#version 460
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 64) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 16) int width; int height; int pitch; };
layout(std430, binding = 3) readonly buffer Images { uint quads[]; };
layout(std430, binding = 4) writeonly buffer Tables { int tables[]; };
shared int firstHalf;

int pixelAt(int image, int x, int y) {
    int at = (image * height + y) * pitch + x;
    return int(bitfieldExtract(quads[at / 4], 8 * (at % 4), 8));
}

void main() {
    int x = int(gl_LocalInvocationID.x);
    int image = int(gl_WorkGroupID.x);
    int span = width + 1;
    int base = image * (height + 1) * span;
    if (x <= width)
        tables[base + x] = 0;
    int above = 0;
    for (int y = 0; y < height; y++) {
        int value = x < width ? pixelAt(image, x, y) : 0;
        int left = subgroupExclusiveAdd(value);
        if (x == 31)
            firstHalf = left + value;
        barrier();
        if (x >= 32)
            left += firstHalf;
        barrier();
        above += left;
        if (x < span)
            tables[base + (y + 1) * span + x] = above;
    }
}
