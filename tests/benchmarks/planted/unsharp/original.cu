// The luma of an RGBA image, sharpened against a 5x5 binomial blur. `amount` is in sixteenths. One thread a pixel.
__device__ int luma(const uchar4 *image, int x, int y, int width, int height) {
    uchar4 p = image[min(max(y, 0), height - 1) * width + min(max(x, 0), width - 1)];
    return (77 * p.x + 150 * p.y + 29 * p.z + 128) >> 8;
}
extern "C" __global__ void unsharp(const uchar4 *image, int *out, int width, int height, int amount) {
    const int taps[5] = {1, 4, 6, 4, 1};
    int x = blockIdx.x * 32 + threadIdx.x, y = blockIdx.y * 4 + threadIdx.y, sum = 0;
    if (x >= width || y >= height) return;
    for (int j = 0; j < 5; j++)
        for (int i = 0; i < 5; i++) sum += taps[j] * taps[i] * luma(image, x + i - 2, y + j - 2, width, height);
    int centre = luma(image, x, y, width, height), blurred = (sum + 128) >> 8;
    out[y * width + x] = min(max(centre + ((centre - blurred) * amount >> 4), 0), 255);
}
