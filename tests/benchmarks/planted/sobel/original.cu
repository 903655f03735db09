// The Sobel magnitude |gx| + |gy|, quartered, with clamped borders. One thread a pixel.
extern "C" __global__ void sobel(const int *image, int *edges, int width, int height, int pitch) {
    int x = threadIdx.x, y = blockIdx.y * 4 + threadIdx.y, gx = 0, gy = 0;
    if (x >= width || y >= height) return;
    for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++) {
            int p = image[min(max(y + dy, 0), height - 1) * pitch + min(max(x + dx, 0), width - 1)];
            gx += p * dx * (2 - abs(dy));
            gy += p * dy * (2 - abs(dx));
        }
    edges[y * width + x] = min((abs(gx) + abs(gy) + 2) >> 2, 255);
}
