// One decoding step over a paged cache, laid out as [page][2 heads][4 slots][8]. Two of the four query heads share
// a cached head. A weight is a squared ReLU, made an integer so that any order sums alike. One thread an output.
#include <cuda_fp16.h>
extern "C" __global__ void paged_attention(const float *queries, const __half *keys, const __half *values, const int *pages,
                                           const int *lengths, float *out, int max_pages, float scale) {
    int sequence = blockIdx.x, head = threadIdx.x / 8, d = threadIdx.x % 8, total = 0;
    const float *query = queries + (sequence * 4 + head) * 8;
    float sum = 0.f;
    for (int t = 0; t < lengths[sequence]; t++) {
        int at = ((pages[sequence * max_pages + t / 4] * 2 + head / 2) * 4 + t % 4) * 8;
        float dot = 0.f;
        for (int i = 0; i < 8; i++) dot += query[i] * __half2float(keys[at + i]);
        float score = fmaxf(dot * scale, 0.f);
        int weight = min(__float2int_rn(score * score), 127) + 1;
        total += weight;
        sum += weight * __half2float(values[at + d]);
    }
    out[(sequence * 4 + head) * 8 + d] = sum / total;
}
