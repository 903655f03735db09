// C = A B^T as CUTLASS does it on Hopper. A producer warp loads swizzled tiles into a ring with tensor maps, and the two
// blocks of a cluster each multicast half of B. A warpgroup multiplies them, and frees each stage in both blocks.
// A's map is passed by value, and B's lies in global memory.
#include <cstdint>
#include <cstdio>
#include <vector>

#include <cuda.h>
#include <cuda_fp16.h>

constexpr int M = 120, N = 16, K = 256, STAGES = 2;

struct alignas(1024) Stage { half a[64 * 64], b[N * 64]; };

__device__ uint32_t shared(const void *place) { return __cvta_generic_to_shared(place); }

__device__ void await(uint64_t *barrier, int parity) {
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}"
                 :: "r"(shared(barrier)), "r"(parity) : "memory");
}

__device__ void sync_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

__device__ uint64_t matrix(const half *tile) { return shared(tile) % (1 << 18) / 16 | 64ull << 32 | 1ull << 62; }

extern "C" __global__ void gemm(const __grid_constant__ CUtensorMap a, const CUtensorMap *b, float *c) {
    __shared__ Stage ring[STAGES];
    __shared__ uint64_t full[STAGES], empty[STAGES];
    int rank = blockIdx.x % 2, thread = threadIdx.x;
    if (thread < STAGES) {
        asm volatile("mbarrier.init.shared.b64 [%0], 1; mbarrier.init.shared.b64 [%1], 2;"
                     "fence.mbarrier_init.release.cluster;" :: "r"(shared(full + thread)), "r"(shared(empty + thread)));
    }
    sync_cluster();
    float sums[8] = {};
    for (int step = 0; step < K / 64; step++) {
        int stage = step % STAGES, parity = step / STAGES % 2;
        if (thread == 128) {
            await(empty + stage, !parity);
            uint32_t barrier = shared(full + stage);
            asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(barrier), "n"(sizeof(Stage)));
            asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                         " [%0], [%1, {%2, %3}], [%4];"
                         :: "r"(shared(ring[stage].a)), "l"(&a), "r"(step * 64), "r"(blockIdx.x * 64), "r"(barrier));
            asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                         " [%0], [%1, {%2, %3}], [%4], 3;"
                         :: "r"(shared(ring[stage].b + rank * 8 * 64)), "l"(b), "r"(step * 64), "r"(rank * 8), "r"(barrier));
        } else if (thread < 128) {
            await(full + stage, parity);
            asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
            for (int k = 0; k < 64; k += 16) {
                asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16"
                             " {%0, %1, %2, %3, %4, %5, %6, %7}, %8, %9, 1, 1, 1, 0, 0;"
                             : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]),
                               "+f"(sums[4]), "+f"(sums[5]), "+f"(sums[6]), "+f"(sums[7])
                             : "l"(matrix(ring[stage].a + k)), "l"(matrix(ring[stage].b + k)));
            }
            asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0; bar.sync 1, 128;" ::: "memory");
            if (thread < 2) {
                asm volatile("{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                             "mbarrier.arrive.release.cluster.shared::cluster.b64 _, [remote];}"
                             :: "r"(shared(empty + stage)), "r"(thread));
            }
        }
    }
    for (int i = 0; i < 8 && thread < 128; i++) {
        int row = blockIdx.x * 64 + thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
        if (row < M) c[row * N + i / 4 * 8 + thread % 4 * 2 + i % 2] = sums[i];
    }
    __syncwarp();
    sync_cluster();
}

static CUtensorMap random_matrix(unsigned rows, unsigned box_rows) {
    std::vector<half> values(rows * K);
    for (auto &value : values) value = rand() / float(RAND_MAX) - 0.5f;
    void *data;
    cudaMalloc(&data, 2 * values.size());
    cudaMemcpy(data, values.data(), 2 * values.size(), cudaMemcpyHostToDevice);
    decltype(cuTensorMapEncodeTiled) *encode;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault);
    cuuint64_t shape[] = {K, rows}, stride = 2 * K;
    cuuint32_t box[] = {64, box_rows}, steps[] = {1, 1};
    CUtensorMap map;
    encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 2, data, shape, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
           CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

int main() {
    CUtensorMap a = random_matrix(M, 64), b = random_matrix(N, 8), *stored;
    float *c;
    cudaMalloc(&c, 4 * M * N);
    cudaMalloc(&stored, sizeof b);
    cudaMemcpy(stored, &b, sizeof b, cudaMemcpyHostToDevice);
    cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
    cluster.val.clusterDim = {2, 1, 1};
    cudaLaunchConfig_t configuration{2, 160, 0, 0, &cluster, 1};
    cudaLaunchKernelEx(&configuration, gemm, a, (const CUtensorMap *)stored, c);
    std::vector<float> values(M * N);
    cudaMemcpy(values.data(), c, 4 * M * N, cudaMemcpyDeviceToHost);
    for (float value : values) printf("%a ", value);
    return cudaGetLastError() != cudaSuccess;
}
