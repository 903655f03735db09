// Each thread walks down a strip of 5 rows, with a sliding window of filtered rows.
constexpr int STRIP = 5;

__device__ int luma_at(const unsigned char *row, int x, int width) {
    const unsigned char *p = row + 4 * min(max(x, 0), width - 1);
    return (77 * p[0] + 150 * p[1] + 29 * p[2] + 128) >> 8;
}

__device__ int filter_row(const unsigned char *row, int x, int width) {
    int outer = luma_at(row, x - 2, width) + luma_at(row, x + 2, width);
    int inner = luma_at(row, x - 1, width) + luma_at(row, x + 1, width);
    return outer + 4 * inner + 6 * luma_at(row, x, width);
}

extern "C" __global__ void unsharp(const unsigned char *image, int *out, int width, int height, int amount) {
    int x = blockIdx.x * 32 + threadIdx.x;
    if (x >= width)
        return;
    int first = blockIdx.y * STRIP;
    int end = min(first + STRIP, height);
    int window[5] = {};
    for (int y = first - 4; y < end; y++) {
        for (int i = 0; i < 4; i++)
            window[i] = window[i + 1];
        int ahead = min(max(y + 2, 0), height - 1);
        window[4] = filter_row(image + ahead * width * 4, x, width);
        if (y < first)
            continue;
        int sum = window[0] + window[4] + 4 * (window[1] + window[3]) + 6 * window[2];
        int centre = luma_at(image + y * width * 4, x, width);
        int detail = centre - ((sum + 128) >> 8);
        int sharp = centre + (detail * amount >> 4);
        out[y * width + x] = min(max(sharp, 0), 255);
    }
}
