// Enough of CUDA for a bare clang to build plain kernels as HIP and to PTX, with no header of a vendor's.
// Each function is exact or exactly rounded, so all builds of a source must give the same bits.
#pragma once

#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __host__ __attribute__((host))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ __attribute__((always_inline)) inline
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __launch_bounds__(...)
#define INFINITY __builtin_inff()
// With nodebug, the instructions belong to the caller's line.
#define INTRINSIC __attribute__((device, always_inline, nodebug)) inline

typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
typedef __SIZE_TYPE__ size_t;
typedef _Float16 __half, half;
typedef _Float16 __half2 __attribute__((ext_vector_type(2)));
typedef __half2 half2;
constexpr int warpSize = 32;

// What differs between the makers

#define COORDINATES(name, along)                                       \
    struct name##_t {                                                  \
        __declspec(property(get = along_x)) unsigned x;                \
        __declspec(property(get = along_y)) unsigned y;                \
        __declspec(property(get = along_z)) unsigned z;                \
        static INTRINSIC unsigned along_x() { return along(x, 0); }    \
        static INTRINSIC unsigned along_y() { return along(y, 1); }    \
        static INTRINSIC unsigned along_z() { return along(z, 2); }    \
    };                                                                 \
    extern const __device__ __attribute__((weak)) name##_t name;

#ifdef __HIP__
#define THREAD_ALONG(axis, n) __builtin_amdgcn_workitem_id_##axis()
#define BLOCK_ALONG(axis, n) __builtin_amdgcn_workgroup_id_##axis()
#define THREADS_ALONG(axis, n) __builtin_amdgcn_workgroup_size_##axis()
#define BLOCKS_ALONG(axis, n) ((const __attribute__((address_space(4))) unsigned *)__builtin_amdgcn_implicitarg_ptr())[n]
INTRINSIC void __syncthreads() {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
INTRINSIC void __syncwarp(unsigned = ~0u) {
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
INTRINSIC void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
INTRINSIC unsigned __lane_id() { return __builtin_amdgcn_mbcnt_lo(~0u, 0); }
INTRINSIC unsigned __ballot_sync(unsigned members, bool vote) { return __builtin_amdgcn_ballot_w32(vote) & members; }
INTRINSIC int __word_of_lane(unsigned, int word, int lane) { return __builtin_amdgcn_ds_bpermute(lane << 2, word); }
INTRINSIC __half __float2half_rz(float a) { return __builtin_amdgcn_cvt_pkrtz(a, a).x; }
#else
#define THREAD_ALONG(axis, n) __nvvm_read_ptx_sreg_tid_##axis()
#define BLOCK_ALONG(axis, n) __nvvm_read_ptx_sreg_ctaid_##axis()
#define THREADS_ALONG(axis, n) __nvvm_read_ptx_sreg_ntid_##axis()
#define BLOCKS_ALONG(axis, n) __nvvm_read_ptx_sreg_nctaid_##axis()
INTRINSIC void __syncwarp(unsigned members = ~0u) { __nvvm_bar_warp_sync(members); }
INTRINSIC void __threadfence() { __nvvm_membar_gl(); }
INTRINSIC unsigned __lane_id() { return __nvvm_read_ptx_sreg_laneid(); }
INTRINSIC unsigned __ballot_sync(unsigned members, bool vote) { return __nvvm_vote_ballot_sync(members, vote); }
INTRINSIC int __word_of_lane(unsigned members, int word, int lane) { return __nvvm_shfl_sync_idx_i32(members, word, lane, 31); }
INTRINSIC __half __float2half_rz(float a) {
    uint16_t bits;
    asm("cvt.rz.f16.f32 %0, %1;" : "=h"(bits) : "f"(a));
    return __builtin_bit_cast(__half, bits);
}
#endif

COORDINATES(threadIdx, THREAD_ALONG)
COORDINATES(blockIdx, BLOCK_ALONG)
COORDINATES(blockDim, THREADS_ALONG)
COORDINATES(gridDim, BLOCKS_ALONG)

// Votes and shuffles

INTRINSIC bool __any_sync(unsigned members, bool vote) { return __ballot_sync(members, vote) != 0; }
INTRINSIC bool __all_sync(unsigned members, bool vote) { return __ballot_sync(members, !vote) == 0; }

template <class T> INTRINSIC T __value_of_lane(unsigned members, T value, int lane) {
    union { int words[2]; T value; } held = {};
    held.value = value;
    held.words[0] = __word_of_lane(members, held.words[0], lane);
    if (sizeof(T) > 4)
        held.words[1] = __word_of_lane(members, held.words[1], lane);
    return held.value;
}
template <class T> INTRINSIC T __shfl_sync(unsigned members, T value, int lane, int width = 32) {
    return __value_of_lane(members, value, (__lane_id() & -width & 31) | (lane & (width - 1)));
}
template <class T> INTRINSIC T __shfl_up_sync(unsigned members, T value, unsigned by, int width = 32) {
    unsigned own = __lane_id();
    return __value_of_lane(members, value, (own & (width - 1)) < by ? own : own - by);
}
template <class T> INTRINSIC T __shfl_down_sync(unsigned members, T value, unsigned by, int width = 32) {
    unsigned own = __lane_id();
    return __value_of_lane(members, value, (own & (width - 1)) + by < width ? own + by : own);
}
template <class T> INTRINSIC T __shfl_xor_sync(unsigned members, T value, int flipped, int width = 32) {
    unsigned own = __lane_id(), other = own ^ flipped;
    return __value_of_lane(members, value, other > (own | (width - 1)) ? own : other);
}

// Atomics

#define ATOMIC(name, builtin) \
    template <class T, class U> INTRINSIC T name(T *place, U value) { return builtin(place, T(value), __ATOMIC_RELAXED); }
ATOMIC(atomicAdd, __atomic_fetch_add)
ATOMIC(atomicSub, __atomic_fetch_sub)
ATOMIC(atomicMin, __atomic_fetch_min)
ATOMIC(atomicMax, __atomic_fetch_max)
ATOMIC(atomicAnd, __atomic_fetch_and)
ATOMIC(atomicOr, __atomic_fetch_or)
ATOMIC(atomicXor, __atomic_fetch_xor)
ATOMIC(atomicExch, __atomic_exchange_n)
template <class T> INTRINSIC T atomicCAS(T *place, T expected, T value) {
    __atomic_compare_exchange_n(place, &expected, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    return expected;
}

// Integers

template <class A, class B> INTRINSIC auto min(A a, B b) { return __builtin_elementwise_min(decltype(a + b)(a), decltype(a + b)(b)); }
template <class A, class B> INTRINSIC auto max(A a, B b) { return __builtin_elementwise_max(decltype(a + b)(a), decltype(a + b)(b)); }
INTRINSIC int abs(int a) { return a < 0 ? 0u - a : a; }
INTRINSIC int __popc(unsigned a) { return __builtin_popcount(a); }
INTRINSIC int __popcll(uint64_t a) { return __builtin_popcountll(a); }
INTRINSIC int __clz(unsigned a) { return a ? __builtin_clz(a) : 32; }
INTRINSIC int __clzll(uint64_t a) { return a ? __builtin_clzll(a) : 64; }
INTRINSIC int __ffs(int a) { return __builtin_ffs(a); }
INTRINSIC int __ffsll(int64_t a) { return __builtin_ffsll(a); }
INTRINSIC unsigned __brev(unsigned a) { return __builtin_bitreverse32(a); }
INTRINSIC int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
INTRINSIC unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
INTRINSIC uint64_t __umul64hi(uint64_t a, uint64_t b) { return (unsigned __int128)a * b >> 64; }
INTRINSIC unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) << (by & 31) >> 32; }
INTRINSIC unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) { return (uint64_t(high) << 32 | low) >> (by & 31); }
INTRINSIC unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= uint8_t((uint64_t(high) << 32 | low) >> 8 * (selectors >> 4 * i & 7)) << 8 * i;
    return result;
}

// Floats

#define OF_ONE(name)                                                 \
    INTRINSIC float name##f(float a) { return __builtin_##name##f(a); } \
    INTRINSIC double name(double a) { return __builtin_##name(a); }
#define OF_TWO(name)                                                             \
    INTRINSIC float name##f(float a, float b) { return __builtin_##name##f(a, b); } \
    INTRINSIC double name(double a, double b) { return __builtin_##name(a, b); }
OF_ONE(fabs) OF_ONE(sqrt) OF_ONE(floor) OF_ONE(ceil) OF_ONE(trunc) OF_ONE(rint)
OF_TWO(fmin) OF_TWO(fmax) OF_TWO(copysign)
INTRINSIC float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
INTRINSIC double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
INTRINSIC float __saturatef(float a) { return fminf(fmaxf(a, 0.f), 1.f); }
template <class T> INTRINSIC bool isnan(T a) { return a != a; }
template <class T> INTRINSIC bool isinf(T a) { return __builtin_isinf(a); }

#define SAME_BITS(To, name, From) INTRINSIC To name(From a) { return __builtin_bit_cast(To, a); }
SAME_BITS(int, __float_as_int, float)
SAME_BITS(unsigned, __float_as_uint, float)
SAME_BITS(float, __int_as_float, int)
SAME_BITS(float, __uint_as_float, unsigned)
SAME_BITS(int64_t, __double_as_longlong, double)
SAME_BITS(double, __longlong_as_double, int64_t)
SAME_BITS(uint16_t, __half_as_ushort, __half)
SAME_BITS(__half, __ushort_as_half, uint16_t)

// As in HIP, the result must fit.
INTRINSIC int __float2int_rn(float a) { return rintf(a); }
INTRINSIC int __float2int_rz(float a) { return a; }
INTRINSIC int __float2int_rd(float a) { return floorf(a); }
INTRINSIC int __float2int_ru(float a) { return ceilf(a); }

// Vectors and halves

#define VECTORS(name, T)                                           \
    struct __align__(2 * sizeof(T)) name##2 { T x, y; };           \
    struct __align__(4 * sizeof(T)) name##4 { T x, y, z, w; };     \
    INTRINSIC name##2 make_##name##2(T x, T y) { return {x, y}; }  \
    INTRINSIC name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, int8_t) VECTORS(uchar, uint8_t) VECTORS(short, int16_t) VECTORS(ushort, uint16_t)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(float, float) VECTORS(double, double)
template <class T> INTRINSIC T __ldg(const T *place) { return *place; }

INTRINSIC float __half2float(__half a) { return a; }
INTRINSIC __half __float2half(float a) { return a; }
INTRINSIC __half __float2half_rn(float a) { return a; }
INTRINSIC __half2 __floats2half2_rn(float x, float y) { return {__half(x), __half(y)}; }
INTRINSIC float2 __half22float2(__half2 a) { return {a.x, a.y}; }
#define OF_HALVES(T, suffix)                                                                \
    INTRINSIC T __hadd##suffix(T a, T b) { return a + b; }                                  \
    INTRINSIC T __hsub##suffix(T a, T b) { return a - b; }                                  \
    INTRINSIC T __hmul##suffix(T a, T b) { return a * b; }                                  \
    INTRINSIC T __hmin##suffix(T a, T b) { return __builtin_elementwise_min(a, b); }        \
    INTRINSIC T __hmax##suffix(T a, T b) { return __builtin_elementwise_max(a, b); }        \
    INTRINSIC T __hfma##suffix(T a, T b, T c) { return __builtin_elementwise_fma(a, b, c); }
OF_HALVES(__half, )
OF_HALVES(__half2, 2)
