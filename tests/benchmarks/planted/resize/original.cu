// A bilinear resize of two channels, with pixel centres at halves. One thread a pixel, in a flat grid.
extern "C" __global__ void resize(const float *in, float *out, int inWidth, int inHeight, int width, int height) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    if (at >= width * height) return;
    float x = fmaxf((at % width + 0.5f) * ((float)inWidth / width) - 0.5f, 0.f);
    float y = fmaxf((at / width + 0.5f) * ((float)inHeight / height) - 0.5f, 0.f);
    int x0 = (int)x, y0 = (int)y, x1 = min(x0 + 1, inWidth - 1), y1 = min(y0 + 1, inHeight - 1);
    for (int c = 0; c < 2; c++) {
        float a = in[(y0 * inWidth + x0) * 2 + c], b = in[(y0 * inWidth + x1) * 2 + c];
        float d = in[(y1 * inWidth + x0) * 2 + c], e = in[(y1 * inWidth + x1) * 2 + c];
        float top = a + (b - a) * (x - x0), bottom = d + (e - d) * (x - x0);
        out[at * 2 + c] = top + (bottom - top) * (y - y0);
    }
}
