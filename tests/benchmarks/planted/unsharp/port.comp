#version 460
layout(local_size_x = 16, local_size_y = 8) in;
layout(std430, binding = 0) readonly buffer Parameters { layout(offset = 16) int width; int height; int amount; };
layout(std430, binding = 3) readonly buffer Pixels { uint pixels[]; };
layout(std430, binding = 4) writeonly buffer Result { int result[]; };
shared int lumas[12][20];
shared int across[12][16];

int lumaOf(uint rgba) {
    int r = int(rgba & 255u);
    int g = int((rgba >> 8) & 255u);
    int b = int((rgba >> 16) & 255u);
    return (77 * r + 150 * g + 29 * b + 128) >> 8;
}

int binomial(int a, int b, int c, int d, int e) {
    return a + e + 4 * (b + d) + 6 * c;
}

void main() {
    ivec2 corner = ivec2(gl_WorkGroupID.xy) * ivec2(16, 8);
    int u = int(gl_LocalInvocationID.x);
    int v = int(gl_LocalInvocationID.y);
    for (int i = v * 16 + u; i < 240; i += 128) {
        int x = clamp(corner.x + i % 20 - 2, 0, width - 1);
        int y = clamp(corner.y + i / 20 - 2, 0, height - 1);
        lumas[i / 20][i % 20] = lumaOf(pixels[y * width + x]);
    }
    barrier();
    for (int r = v; r < 12; r += 8)
        across[r][u] = binomial(lumas[r][u], lumas[r][u + 1], lumas[r][u + 2], lumas[r][u + 3], lumas[r][u + 4]);
    barrier(); // rows are filtered
    int sum = binomial(across[v][u], across[v + 1][u], across[v + 2][u], across[v + 3][u], across[v + 4][u]);
    int blurred = (sum + 128) >> 8;
    int centre = lumas[v + 2][u + 2];
    int boost = ((centre - blurred) * amount) >> 4;
    if (corner.x + u < width && corner.y + v < height)
        result[(corner.y + v) * width + corner.x + u] = clamp(centre + boost, 0, 255);
}
