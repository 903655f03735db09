// Four warps scan the rows into shared memory, and then each thread sums down a column.
__device__ int warp_scan(int value, int lane) {
    for (int distance = 1; distance < 32; distance *= 2) {
        int before = __shfl_up_sync(~0u, value, distance);
        if (lane >= distance)
            value += before;
    }
    return value;
}

extern "C" __global__ void summed_area(const unsigned char *images, int *tables, int width, int height, int pitch) {
    __shared__ int scanned[24][65];
    int lane = threadIdx.x % 32;
    int warp = threadIdx.x / 32;
    const unsigned char *image = images + blockIdx.x * height * pitch;
    for (int y = warp; y < height; y += 4) {
        int carry = 0;
        for (int start = 0; start < width; start += 32) {
            int x = start + lane;
            int pixel = x < width ? image[y * pitch + x] : 0;
            int prefix = carry + warp_scan(pixel, lane);
            scanned[y][x] = prefix;
            carry = __shfl_sync(~0u, prefix, 31);
        }
    }
    __syncthreads();
    int span = width + 1;
    int *table = tables + blockIdx.x * (height + 1) * span;
    int t = threadIdx.x;
    if (t <= height)
        table[t * span] = 0;
    if (t >= width)
        return;
    int *column = table + t + 1;
    column[0] = 0;
    int sum = 0;
    for (int y = 0; y < height; y++) {
        sum += scanned[y][t];
        column[(y + 1) * span] = sum;
    }
}
