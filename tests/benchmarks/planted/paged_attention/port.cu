// One block a cached head, and a warp for each of its query heads. The weights go through shared memory.
#include <cuda_fp16.h>

extern "C" __global__ void paged_attention(const float *queries, const __half *keys, const __half *values, const int *pages,
                                           const int *lengths, float *out, int max_pages, float scale) {
    __shared__ int places[48];
    __shared__ int weights[2][48];
    __shared__ int totals[2];
    int lane = threadIdx.x, member = threadIdx.y;
    int sequence = blockIdx.y;
    int length = lengths[sequence];
    int tid = member * 32 + lane;
    if (tid < length) {
        int page = pages[sequence * max_pages + tid / 4];
        places[tid] = page * 64 + blockIdx.x * 32 + tid % 4 * 8;
    }
    if (tid < 2)
        totals[tid] = 0;
    __syncthreads(); // the pages are looked up
    int head = blockIdx.x * 2 + member;
    const float *query = queries + (sequence * 4 + head) * 8;
    for (int t = lane; t < length; t += 32) {
        float dot = 0.f;
        for (int i = 0; i < 8; i++)
            dot += query[i] * __half2float(keys[places[t] + i]);
        float score = fmaxf(dot * scale, 0.f);
        int weight = 1 + __float2int_rn(fminf(score * score, 127.f));
        weights[member][t] = weight;
        atomicAdd(&totals[member], weight);
    }
    __syncthreads(); // the weights are known
    int d = lane % 8;
    float sum = 0.f;
    for (int t = lane / 8; t < length; t += 4)
        sum += weights[member][t] * __half2float(values[places[t] + d]);
    sum += __shfl_down_sync(~0u, sum, 16);
    sum += __shfl_down_sync(~0u, sum, 8);
    if (lane < 8)
        out[(sequence * 4 + head) * 8 + d] = sum / totals[member];
}
