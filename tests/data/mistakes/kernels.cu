// Textbook mistakes, and correct kernels that look like them. WRONG names the kind of finding that each deserves.
// Every array has 1,024 elements. `in` holds distinct numbers, `out` and `work` zeros, and nothing has written `fresh`.
// All waits give up in the end, so that no kernel can hang a card.
#include <cooperative_groups.h>
#include <cuda_fp16.h>
#include <mma.h>

#define PARAMETERS const float* in, float* out, int* work, float* fresh
#define ARGUMENTS in, out, work, fresh
#define RIGHT(name, blocks, threads) extern "C" __global__ void name(PARAMETERS)
#define WRONG(name, blocks, threads, kind) extern "C" __global__ void name(PARAMETERS)
#define BODY __device__ __forceinline__ void
#define T threadIdx.x
#define B blockIdx.x
#define I (blockIdx.x * blockDim.x + threadIdx.x)
#define WAIT_UNTIL(condition) _Pragma("unroll 1") for (int tries = 0; !(condition) && tries < 200000; tries++)
#define SHARED_ADDRESS(pointer) ((unsigned)__cvta_generic_to_shared(pointer))
constexpr unsigned ALL = 0xffffffff;

// Barriers in shared memory.

template <bool waits> BODY reverse(PARAMETERS) {
  __shared__ float s[128];
  s[T] = in[I];
  if (waits) __syncthreads();
  out[I] = s[127 - T];
}
RIGHT(reversal, 8, 128) { reverse<true>(ARGUMENTS); }
WRONG(reversal_without_barrier, 8, 128, "race") { reverse<false>(ARGUMENTS); }

template <bool first, bool second> BODY multiply(PARAMETERS) {
  __shared__ float a[16][16], b[16][16];
  int x = T % 16, y = T / 16, column = B % 2 * 16 + x, row = B / 2 * 16 + y;
  float sum = 0;
  for (int k = 0; k < 32; k += 16) {
    a[y][x] = in[row * 32 + k + x];
    b[y][x] = in[(k + y) * 32 + column];
    if (first) __syncthreads();
    for (int j = 0; j < 16; j++) sum += a[y][j] * b[j][x];
    if (second) __syncthreads();
  }
  out[row * 32 + column] = sum;
}
RIGHT(tiled_product, 4, 256) { multiply<true, true>(ARGUMENTS); }
WRONG(product_reads_tiles_early, 4, 256, "race") { multiply<false, true>(ARGUMENTS); }
WRONG(product_refills_tiles_early, 4, 256, "race") { multiply<true, false>(ARGUMENTS); }

enum Between { NOTHING, WARP, BLOCK };
template <Between between> BODY reduce(PARAMETERS) {
  __shared__ float s[256];
  s[T] = in[I];
  __syncthreads();
  for (int half = 128; half; half /= 2) {
    if (T < half) s[T] += s[T + half];
    if (between == BLOCK) __syncthreads();
    if (between == WARP) __syncwarp();
  }
  if (T == 0) out[B] = s[0];
}
RIGHT(tree_reduction, 4, 256) { reduce<BLOCK>(ARGUMENTS); }
WRONG(reduction_without_barriers, 4, 256, "race") { reduce<NOTHING>(ARGUMENTS); }
WRONG(reduction_with_warp_barriers, 4, 256, "race") { reduce<WARP>(ARGUMENTS); }

template <bool waits> BODY scan(PARAMETERS) {
  __shared__ float s[128];
  s[T] = in[I];
  __syncthreads();
  for (int step = 1; step < 128; step *= 2) {
    float left = T >= step ? s[T - step] : 0;
    if (waits) __syncthreads();
    s[T] += left;
    __syncthreads();
  }
  out[I] = s[T];
}
RIGHT(block_scan, 2, 128) { scan<true>(ARGUMENTS); }
WRONG(scan_in_place, 2, 128, "race") { scan<false>(ARGUMENTS); }

template <bool waits, bool atomic, bool clears> BODY count(PARAMETERS) {
  __shared__ int bins[16];
  if (clears && T < 16) bins[T] = 0;
  if (waits) __syncthreads();
  int bin = (int)in[I] % 16;
  if (atomic) atomicAdd(&bins[bin], 1); else bins[bin]++;
  __syncthreads();
  if (T < 16) atomicAdd(&work[T], bins[T]);
}
RIGHT(histogram, 4, 256) { count<true, true, true>(ARGUMENTS); }
WRONG(histogram_counts_while_clearing, 4, 256, "race") { count<false, true, true>(ARGUMENTS); }
WRONG(histogram_without_atomics, 4, 256, "race") { count<true, false, true>(ARGUMENTS); }
WRONG(histogram_never_cleared, 4, 256, "unwritten shared memory") { count<true, true, false>(ARGUMENTS); }

WRONG(broadcast_without_barrier, 2, 128, "race") {
  __shared__ float scale;
  if (T == 0) scale = in[B];
  out[I] = in[I] * scale;
}

WRONG(all_write_one_word, 1, 64, "race") {
  __shared__ float last;
  last = in[T];
  __syncthreads();
  out[T] = last;
}

RIGHT(all_raise_one_flag, 4, 128) {
  __shared__ int any;
  if (T == 0) any = 0;
  __syncthreads();
  if (in[I] > 100) any = 1, work[0] = 1;
  __syncthreads();
  out[I] = any;
}

RIGHT(neighbouring_bytes, 2, 128) {
  __shared__ unsigned char s[128];
  s[T] = (int)in[I];
  __syncthreads();
  ((unsigned char*)out)[I] = s[T ^ 65];
}

WRONG(race_in_one_block_of_many, 8, 128, "race") {
  __shared__ float s[128];
  s[T] = in[I];
  if (B != 5) __syncthreads();
  out[I] = s[127 - T];
}

template <bool waits> BODY hand_over(PARAMETERS) {
  __shared__ float s[64];
  float sum = 0;
  for (int round = 0; round < 4; round++) {
    if (T < 64) {
      if (waits && round) asm volatile("bar.sync 2, 128;" ::: "memory");
      s[T] = in[round * 64 + T];
      asm volatile("bar.arrive 1, 128;" ::: "memory");
      if (!waits) asm volatile("bar.sync 2, 128;" ::: "memory");
    } else {
      asm volatile("bar.sync 1, 128;" ::: "memory");
      if (!waits) asm volatile("bar.arrive 2, 128;" ::: "memory");
      sum += s[127 - T];
      if (waits && round < 3) asm volatile("bar.arrive 2, 128;" ::: "memory");
    }
  }
  out[T] = sum;
}
RIGHT(producer_and_consumer, 1, 128) { hand_over<true>(ARGUMENTS); }
WRONG(consumer_frees_before_reading, 1, 128, "race") { hand_over<false>(ARGUMENTS); }

// Within a warp.

template <bool waits> BODY reduce_warp(PARAMETERS) {
  __shared__ volatile float s[64];
  s[T] = in[T], s[T + 32] = in[T + 32];
  __syncwarp();
  for (int half = 32; half; half /= 2) {
    float sum = s[T] + s[T + half];
    if (waits) __syncwarp();
    s[T] = sum;
    if (waits) __syncwarp();
  }
  if (T == 0) out[0] = s[0];
}
RIGHT(warp_reduction, 1, 32) { reduce_warp<true>(ARGUMENTS); }
WRONG(volatile_warp_reduction, 1, 32, "race") { reduce_warp<false>(ARGUMENTS); }

WRONG(shuffle_as_barrier, 1, 32, "race") {
  __shared__ float s[32];
  s[T] = in[T];
  float other = __shfl_xor_sync(ALL, in[T], 2);
  out[T] = s[T ^ 1] + other;
}

WRONG(vote_as_barrier, 1, 32, "race") {
  __shared__ float s[32];
  s[T] = in[T];
  unsigned large = __ballot_sync(ALL, in[T] > 300);
  out[T] = s[31 - T] + large;
}

template <int partner> BODY swap_in_tiles(PARAMETERS) {
  __shared__ float s[64];
  auto tile = cooperative_groups::tiled_partition<8>(cooperative_groups::this_thread_block());
  s[T] = in[T];
  tile.sync();
  out[T] = s[T ^ partner];
}
RIGHT(exchange_in_a_tile, 1, 64) { swap_in_tiles<7>(ARGUMENTS); }
WRONG(exchange_beyond_the_tile, 1, 64, "race") { swap_in_tiles<8>(ARGUMENTS); }

template <bool waits> BODY store_fragment(PARAMETERS) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) float s[256];
  fragment<accumulator, 16, 16, 16, float> c;
  load_matrix_sync(c, in, 16, mem_row_major);
  store_matrix_sync(s, c, 16, mem_row_major);
  if (waits) __syncwarp();
  out[T] = s[T * 7];
}
RIGHT(fragment_through_shared, 1, 32) { store_fragment<true>(ARGUMENTS); }
WRONG(fragment_store_as_barrier, 1, 32, "race") { store_fragment<false>(ARGUMENTS); }

RIGHT(shuffle_reduction, 4, 256) {
  __shared__ float sums[8];
  float sum = in[I];
  for (int half = 16; half; half /= 2) sum += __shfl_down_sync(ALL, sum, half);
  if (T % 32 == 0) sums[T / 32] = sum;
  __syncthreads();
  if (T < 8) {
    sum = sums[T];
    for (int half = 4; half; half /= 2) sum += __shfl_down_sync(0xff, sum, half);
    if (T == 0) atomicAdd(out, sum);
  }
}

WRONG(shuffle_in_a_short_warp, 1, 20, "undefined result") {
  float sum = in[T];
  for (int half = 16; half; half /= 2) sum += __shfl_down_sync(ALL, sum, half);
  if (T == 0) out[0] = sum;
}

WRONG(shuffle_from_outside_the_mask, 1, 32, "undefined result") {
  if (T < 16) out[T] = __shfl_down_sync(0xffff, in[T], 8);
}

WRONG(lane_outside_its_barrier_mask, 1, 32, "bad membermask") {
  __syncwarp(0xffff + work[0]);
  out[T] = in[T];
}

WRONG(lane_outside_its_vote_mask, 1, 32, "bad membermask") { work[T + 1] = __ballot_sync(0xffff + work[0], in[T] > 300); }

// Barriers that not all threads reach.

WRONG(barrier_in_a_branch, 1, 64, "early exit") {
  __shared__ float s[64];
  if (T < 48) {
    s[T] = in[T];
    __syncthreads();
    out[T] = s[47 - T];
  }
}

WRONG(barrier_in_both_branches, 1, 64, "divergent barrier") {
  __shared__ float s[64];
  if (T < 32) {
    s[T] = in[T];
    __syncthreads();
    out[T] = s[T + 32];
  } else {
    s[T] = -in[T] * in[T + 64];
    __syncthreads();
    work[T] = s[T - 32];
  }
}

WRONG(barrier_in_an_uneven_loop, 1, 64, "early exit") {
  __shared__ float s[64];
  for (int i = T; i < 100 + work[0]; i += 64) {
    s[T] = in[i];
    __syncthreads();
    out[i] = s[T ^ 1];
    __syncthreads();
  }
}

// Bounds and alignment.

RIGHT(guarded_tail, 9, 128) { if (I < 1024) out[I] = 2 * in[I]; }
WRONG(store_one_past_the_end, 9, 128, "out of range") { if (I <= 1024) out[I] = I; }
WRONG(load_one_past_the_end, 8, 128, "out of range") { out[I] = in[I + 1] - in[I]; }
WRONG(load_before_the_start, 8, 128, "out of range") { out[I] = in[I] - in[(int)I - 1]; }
WRONG(atomic_past_the_end, 8, 128, "out of range") { atomicAdd(&work[(int)in[I] + 1], 1); }
WRONG(stray_in_one_block_of_many, 8, 128, "out of range") { out[I] = in[B == 2 ? I + 900 : I]; }
WRONG(misaligned_vector, 1, 32, "misaligned") { ((float4*)out)[T] = ((const float4*)(in + 1))[T]; }

WRONG(misaligned_in_shared, 1, 32, "misaligned") {
  __shared__ float s[80];
  *(double*)(s + 2 * T + 1 + work[0]) = in[T];
  __syncthreads();
  out[T] = s[T + 1];
}

WRONG(shared_array_too_small, 1, 256, "out of range") {
  __shared__ float s[64];
  s[T * 8] = in[T];
  __syncthreads();
  out[T] = s[T % 8 * 8];
}

WRONG(shared_index_into_the_next_array, 1, 128, "out of range") {
  __shared__ float a[128], b[128];
  a[T] = in[T], b[T] = -in[T];
  __syncthreads();
  out[T] = a[T + 1] + b[127 - T];
}

WRONG(dynamic_shared_not_given, 1, 64, "out of range") {
  extern __shared__ float dynamic[];
  dynamic[T] = in[T];
  __syncthreads();
  out[T] = dynamic[63 - T];
}

// Values that nothing has written.

WRONG(halo_never_loaded, 2, 128, "unwritten shared memory") {
  __shared__ float s[130];
  s[T + 1] = in[I];
  __syncthreads();
  out[I] = s[T] + s[T + 1] + s[T + 2];
}

WRONG(tail_of_the_tile_never_loaded, 8, 128, "unwritten shared memory") {
  __shared__ float s[128];
  if (I < 1000) s[T] = in[I];
  __syncthreads();
  out[I] = s[127 - T];
}

template <bool clears> BODY tally(PARAMETERS) {
  float sums[16];
  if (clears) for (int i = 0; i < 16; i++) sums[i] = 0;
  for (int i = 0; i < 8; i++) sums[(int)in[T * 8 + i] % 16] += 1;
  out[T] = sums[T % 16];
}
RIGHT(local_array, 1, 64) { tally<true>(ARGUMENTS); }
WRONG(local_array_never_cleared, 1, 64, "unwritten local memory") { tally<false>(ARGUMENTS); }

RIGHT(scratch_written_first, 2, 128) {
  fresh[I] = in[I];
  __syncthreads();
  out[I] = fresh[I ^ 64];
}
WRONG(sums_never_cleared, 2, 128, "unwritten global memory") { fresh[I] += in[I]; }

// Global memory.

WRONG(global_exchange_without_barrier, 2, 128, "race") {
  out[I] = in[I];
  out[512 + I] = out[I ^ 64];
}

RIGHT(scale_in_place, 4, 64) { for (int i = I; i < 1024; i += 256) out[i] = 2 * out[i] + in[i]; }
WRONG(stencil_in_place, 4, 128, "race") { out[I + 1] = out[I] + out[I + 2] + in[I]; }
WRONG(sum_without_atomics, 8, 32, "race") { if (T == 0) out[0] += in[I] + 1; }
WRONG(blocks_overlap_by_one, 4, 129, "race") { out[B * 128 + T] = in[I]; }
WRONG(block_index_forgotten, 4, 128, "race") { out[T] = in[I]; }
RIGHT(split_sums, 8, 128) { atomicAdd(&out[T], in[I]); }
WRONG(atomics_of_block_scope, 8, 128, "race") { atomicAdd_block(&work[T], 1); }

WRONG(first_block_clears_the_sum, 8, 128, "race") {
  if (I == 0) out[0] = 1;
  __syncthreads();
  atomicAdd(out, in[I]);
}

WRONG(block_barrier_as_grid_barrier, 4, 128, "race") {
  out[I] = in[I];
  __syncthreads();
  out[512 + I] = out[511 - I];
}

enum Fence { NO_FENCE, BLOCK_FENCE, DEVICE_FENCE };
template <Fence fence> BODY fence_as() {
  if (fence == BLOCK_FENCE) __threadfence_block();
  if (fence == DEVICE_FENCE) __threadfence();
}

template <Fence fence, bool waits> BODY sum_in_last_block(PARAMETERS) {
  __shared__ bool is_last;
  __shared__ float s[64];
  if (T == 0) {
    out[1 + B] = in[B] + 1;
    fence_as<fence>();
    is_last = atomicAdd(work, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last) {
    s[T] = ((volatile float*)out)[1 + T % gridDim.x];
    if (waits) __syncthreads();
    if (T == 0) {
      float sum = 0;
      for (int i = 0; i < 64; i++) sum += s[i];
      out[0] = sum, work[0] = 0;
    }
  }
}
RIGHT(last_block_sums, 16, 64) { sum_in_last_block<DEVICE_FENCE, true>(ARGUMENTS); }
WRONG(last_block_without_fence, 16, 64, "race") { sum_in_last_block<NO_FENCE, true>(ARGUMENTS); }
WRONG(last_block_with_block_fence, 16, 64, "race") { sum_in_last_block<BLOCK_FENCE, true>(ARGUMENTS); }
WRONG(last_block_without_barrier, 16, 64, "race") { sum_in_last_block<DEVICE_FENCE, false>(ARGUMENTS); }

template <Fence after_locking, Fence before_unlocking> BODY add_under_lock(PARAMETERS) {
  if (T) return;
  WAIT_UNTIL(atomicCAS(work, 0, 1) == 0);
  fence_as<after_locking>();
  out[0] += in[B] + 1;
  fence_as<before_unlocking>();
  atomicExch(work, 0);
}
RIGHT(spin_lock, 8, 32) { add_under_lock<DEVICE_FENCE, DEVICE_FENCE>(ARGUMENTS); }
WRONG(lock_without_release, 8, 32, "race") { add_under_lock<DEVICE_FENCE, NO_FENCE>(ARGUMENTS); }
WRONG(lock_without_acquire, 8, 32, "missing fence") { add_under_lock<NO_FENCE, DEVICE_FENCE>(ARGUMENTS); }

template <bool data_first> BODY chain(PARAMETERS) {
  volatile int* flags = work;
  volatile float* sums = out;
  if (T) return;
  float sum = in[B] + 1;
  if (B) {
    WAIT_UNTIL(flags[B - 1]);
    sum += sums[B - 1];
  }
  if (data_first) sums[B] = sum;
  __threadfence();
  flags[B] = 1;
  if (!data_first) sums[B] = sum;
}
RIGHT(chained_scan, 8, 32) { chain<true>(ARGUMENTS); }
WRONG(flag_before_data, 8, 32, "race") { chain<false>(ARGUMENTS); }

RIGHT(look_back_scan, 16, 64) {  // a word holds a sum, and in its low bits 1 for a tile's own or 2 for a prefix
  __shared__ int tile, before;
  volatile int* states = work + 1;
  if (T == 0) {
    tile = atomicAdd(work, 1);
    int own = (int)in[tile], sum = 0, state = 0;
    states[tile] = own * 4 + 1;
    for (int other = tile - 1; other >= 0 && state % 4 != 2; other--) {
      WAIT_UNTIL(state = states[other]);
      sum += state / 4;
    }
    states[tile] = (sum + own) * 4 + 2;
    before = sum;
  }
  __syncthreads();
  out[tile * 64 + T] = before;
}

template <bool waits> BODY take_turns(PARAMETERS) {
  int turn;
  if (T == 0) WAIT_UNTIL(({ asm volatile("ld.acquire.gpu.b32 %0, [%1];" : "=r"(turn) : "l"(work) : "memory"); turn == B; }));
  __syncthreads();
  out[T] += in[I] + 1;
  if (waits) __syncthreads();
  if (T == 0) asm volatile("st.release.gpu.b32 [%0], %1;" :: "l"(work), "r"(B + 1) : "memory");
}
RIGHT(serial_split_sums, 4, 128) { take_turns<true>(ARGUMENTS); }
WRONG(turn_passed_before_all_wrote, 4, 128, "race") { take_turns<false>(ARGUMENTS); }

RIGHT(grid_barrier, 4, 128) {
  out[I] = in[I];
  __syncthreads();
  if (T == 0) {
    __threadfence();
    atomicAdd(work, 1);
    WAIT_UNTIL(*(volatile int*)work == gridDim.x);
    __threadfence();
  }
  __syncthreads();
  out[512 + I] = out[511 - I];
}

// Asynchronous work.

template <int pending, bool waits> BODY copy_ahead(PARAMETERS) {
  __shared__ float s[2][128];
  auto fetch = [&](int tile) {
    if (tile < 4) asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" :: "r"(SHARED_ADDRESS(&s[tile % 2][T])), "l"(in + tile * 128 + T) : "memory");
    asm volatile("cp.async.commit_group;" ::: "memory");
  };
  float sum = 0;
  fetch(0);
  for (int tile = 0; tile < 4; tile++) {
    fetch(tile + 1);
    asm volatile("cp.async.wait_group %0;" :: "n"(pending) : "memory");
    if (waits) __syncthreads();
    sum += s[tile % 2][127 - T];
    __syncthreads();
  }
  out[T] = sum;
}
RIGHT(copy_pipeline, 1, 128) { copy_ahead<1, true>(ARGUMENTS); }
WRONG(pipeline_waits_for_too_few, 1, 128, "race") { copy_ahead<2, true>(ARGUMENTS); }
WRONG(pipeline_waits_without_barrier, 1, 128, "race") { copy_ahead<1, false>(ARGUMENTS); }

BODY initialise(long* barrier, int count) { asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(SHARED_ADDRESS(barrier)), "r"(count) : "memory"); }
BODY arrive(long* barrier) { asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(SHARED_ADDRESS(barrier)) : "memory"); }
BODY proxy_fence() { asm volatile("fence.proxy.async;" ::: "memory"); }
BODY wait_for(long* barrier, int parity) {
  int is_over;
  WAIT_UNTIL(({
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }" : "=r"(is_over) : "r"(SHARED_ADDRESS(barrier)), "r"(parity) : "memory");
    is_over;
  }));
}
BODY load_in_bulk(float* target, const float* source, long* barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 512;" :: "r"(SHARED_ADDRESS(barrier)) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 512, [%2];" :: "r"(SHARED_ADDRESS(target)), "l"(source), "r"(SHARED_ADDRESS(barrier)) : "memory");
}

template <bool reads_after_waiting, bool frees_after_reading> BODY specialise(PARAMETERS) {
  __shared__ __align__(128) float s[2][128];
  __shared__ long full[2], empty[2];
  if (T == 0) for (int i = 0; i < 2; i++) initialise(full + i, 1), initialise(empty + i, 128);
  proxy_fence();
  __syncthreads();
  float sum = 0;
  for (int tile = 0; tile < 6; tile++) {
    int stage = tile % 2, parity = tile / 2 % 2;
    if (T == 128) {
      wait_for(empty + stage, parity ^ 1);
      load_in_bulk(s[stage], in + tile * 128, full + stage);
    } else if (T < 128) {
      if (!reads_after_waiting) sum += s[stage][127 - T];
      wait_for(full + stage, parity);
      if (!frees_after_reading) arrive(empty + stage);
      sum += s[stage][T];
      if (frees_after_reading) arrive(empty + stage);
    }
  }
  out[T] = sum;
}
RIGHT(specialised_warps, 1, 160) { specialise<true, true>(ARGUMENTS); }
WRONG(stage_read_before_it_is_full, 1, 160, "race") { specialise<false, true>(ARGUMENTS); }
WRONG(stage_freed_before_it_is_read, 1, 160, "race") { specialise<true, false>(ARGUMENTS); }

WRONG(mbarrier_counts_too_few, 1, 64, "race") {
  __shared__ float s[64];
  __shared__ long barrier;
  if (T == 0) initialise(&barrier, 32);
  __syncthreads();
  s[T] = in[T];
  if (T < 32) arrive(&barrier);
  wait_for(&barrier, 0);
  out[T] = s[63 - T];
}

template <bool fences, bool waits> BODY store_in_bulk(PARAMETERS) {
  __shared__ __align__(128) float s[128];
  for (int tile = 0; tile < 2; tile++) {
    s[T] = in[tile * 128 + T];
    if (fences) proxy_fence();
    __syncthreads();
    if (T == 0) {
      asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 512;" :: "l"(out + tile * 128), "r"(SHARED_ADDRESS(s)) : "memory");
      asm volatile("cp.async.bulk.commit_group;" ::: "memory");
      if (waits || tile) asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    }
    __syncthreads();
  }
}
RIGHT(bulk_store, 1, 128) { store_in_bulk<true, true>(ARGUMENTS); }
WRONG(bulk_store_without_proxy_fence, 1, 128, "missing fence") { store_in_bulk<false, true>(ARGUMENTS); }
WRONG(bulk_store_source_reused, 1, 128, "race") { store_in_bulk<true, false>(ARGUMENTS); }

enum Early { NEITHER, OPERAND, ACCUMULATOR };
template <Early early> BODY multiply_in_warpgroup(PARAMETERS) {
  __shared__ __align__(128) __half s[1024];
  for (int i = T; i < 1024; i += 128) s[i] = in[i] / 1024;
  proxy_fence();
  __syncthreads();
  unsigned long descriptor = SHARED_ADDRESS(s) >> 4 | 8ul << 16 | 16ul << 32;
  float d[4] = {};
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %4, 1, 1, 1, 0, 0;"
               : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(descriptor) : "memory");
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  if (early == OPERAND) __syncthreads(), s[T] = -1;
  if (early == ACCUMULATOR) out[128 + T] = d[0];
  asm volatile("wgmma.wait_group.sync.aligned 0;" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) :: "memory");
  out[T] = d[0] + d[1] + d[2] + d[3];
}
RIGHT(warpgroup_product, 1, 128) { multiply_in_warpgroup<NEITHER>(ARGUMENTS); }
WRONG(operand_overwritten_in_flight, 1, 128, "race") { multiply_in_warpgroup<OPERAND>(ARGUMENTS); }
WRONG(accumulator_read_in_flight, 1, 128, "race") { multiply_in_warpgroup<ACCUMULATOR>(ARGUMENTS); }
