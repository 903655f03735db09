// Summed-area tables of 8-bit images, with a first row and column of zeros. One thread a column of a table.
extern "C" __global__ void summed_area(const unsigned char *images, int *tables, int width, int height, int pitch) {
    int x = threadIdx.x, sum = 0;
    if (x > width) return;
    const unsigned char *image = images + blockIdx.x * height * pitch;
    int *table = tables + blockIdx.x * (height + 1) * (width + 1);
    table[x] = 0;
    for (int y = 0; y < height; y++) {
        for (int i = 0; i < x; i++) sum += image[y * pitch + i];
        table[(y + 1) * (width + 1) + x] = sum;
    }
}
