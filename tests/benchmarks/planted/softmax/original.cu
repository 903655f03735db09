// A base-2 softmax over the first `lengths[row]` logits. Weights are integers, so any order sums them alike.
__device__ int weight(float x) {
    x = fmaxf(x, -20.f);
    float whole = floorf(x), f = x - whole;
    return (int)((1.f + f * (0.6565f + f * 0.3435f)) * 65536.f) >> (int)-whole;
}
extern "C" __global__ void softmax(const float *logits, const int *lengths, float *out, int rows, int cols, float scale) {
    int c = threadIdx.x, length = lengths[blockIdx.x], total = 0;
    if (c >= cols) return;
    const float *row = logits + blockIdx.x * cols;
    float top = row[0];
    for (int i = 1; i < length; i++) top = fmaxf(top, row[i]);
    for (int i = 0; i < length; i++) total += weight((row[i] - top) * scale);
    out[blockIdx.x * cols + c] = c < length ? (float)weight((row[c] - top) * scale) / total : 0.f;
}
