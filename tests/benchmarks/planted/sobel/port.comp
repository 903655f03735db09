#version 460
layout(local_size_x = 8, local_size_y = 8) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 16) int width; int height; int pitch; };
layout(std430, binding = 3) readonly buffer Pixels { int pixels[]; };
layout(std430, binding = 4) writeonly buffer Edges { int edges[]; };
shared int tile[10][10];

int fetch(ivec2 at) {
    int x = clamp(at.x, 0, width - 1);
    int y = clamp(at.y, 0, height - 1);
    return pixels[y * pitch + x];
}

void main() {
    ivec2 corner = ivec2(gl_WorkGroupID.xy) * 8;
    for (int i = int(gl_LocalInvocationIndex); i < 100; i += 64) {
        ivec2 cell = ivec2(i % 10, i / 10);
        tile[cell.y][cell.x] = fetch(corner + cell - 1);
    }
    barrier();
    int u = int(gl_LocalInvocationID.x) + 1;
    int v = int(gl_LocalInvocationID.y) + 1;
    int left = tile[v - 1][u - 1] + 2 * tile[v][u - 1] + tile[v + 1][u - 1];
    int right = tile[v - 1][u + 1] + 2 * tile[v][u + 1] + tile[v + 1][u + 1];
    int above = tile[v - 1][u - 1] + 2 * tile[v - 1][u] + tile[v - 1][u + 1];
    int below = tile[v + 1][u - 1] + 2 * tile[v + 1][u] + tile[v + 1][u + 1];
    int magnitude = abs(right - left) + abs(below - above);
    int level = min((magnitude + 2) >> 2, 255);
    ivec2 pixel = ivec2(gl_GlobalInvocationID.xy);
    if (pixel.x < width && pixel.y < height)
        edges[pixel.y * width + pixel.x] = level;
}
