// Kernels whose results show where a warp reconverges, and what wide arithmetic makes of the carry flag.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
namespace cg = cooperative_groups;

__device__ __noinline__ unsigned churn(unsigned x) { return x * 2654435761u ^ x >> 7; }

extern "C" __global__ void k(const unsigned* in, unsigned* out) {
    const unsigned t = threadIdx.x;
    [[maybe_unused]] unsigned x = in[t];
    out += 8 * t;
#if CASE == 0  // a rare path, which the compiler puts last
    if (__builtin_expect(x % 7 == 0, 0)) { out[2] = __activemask(); x = churn(churn(x)); out[3] = x; }
    out[0] = __activemask();
    out[1] = x;
#elif CASE == 1  // nested loops with a break
    for (unsigned i = 0; i < 1 + x % 5; i++) {
        for (unsigned j = 0; j < x % 3 + i; j++) { out[4] += j; if (in[j] % 4 == t % 4) break; }
        out[1] += __popc(__activemask());
    }
    out[0] = __activemask();
#elif CASE == 2  // a switch, and a return in the middle
    switch (x % 6) {
        case 0: out[1] = churn(x); break;
        case 1: out[2] = __activemask(); break;
        case 3: out[3] = x / (t + 1); break;
        case 4: out[4] = sqrtf(x); break;
        default: out[5] = in[x % 64];
    }
    out[0] = __activemask();
    if (x & 64) return;
    out[6] = __activemask();
#elif CASE == 3  // coalesced groups after library code with branches
    float y = sinf(x) + powf(x % 9, 1.5f);
    if (x & 2) { auto group = cg::coalesced_threads(); out[0] = group.size(); out[1] = group.thread_rank(); }
    out[2] = cg::coalesced_threads().size();
    out[3] = y > 0;
#elif CASE == 4  // 128-bit division
    auto wide = reinterpret_cast<const unsigned __int128*>(in);
    unsigned __int128 a = wide[t], b = wide[t + 1] >> t | 1;
    reinterpret_cast<unsigned __int128*>(out)[0] = a / b;
    reinterpret_cast<__int128*>(out)[1] = __int128(a) % __int128(b);
#elif CASE == 5  // tiles of several warps, which work in the reserved shared memory
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    out[0] = cg::reduce(tile, x, cg::plus<unsigned>());
    out[1] = tile.shfl(x, 37);
#endif
}
