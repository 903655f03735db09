// What random programs start with: operations with all that C or a chip leaves open taken out.
typedef half half_x2 __attribute__((ext_vector_type(2)));
typedef float float_x2 __attribute__((ext_vector_type(2)));
typedef int16_t int16_t_x2 __attribute__((ext_vector_type(2)));
typedef uint16_t uint16_t_x2 __attribute__((ext_vector_type(2)));

// One of each for every thread.
struct Inputs {
    uint64_t uint64_t_;
    int64_t int64_t_;
    double double_;
    uint32_t uint32_t_;
    int32_t int32_t_;
    float float_;
    uint16_t uint16_t_;
    int16_t int16_t_;
    half half_;
    uint8_t uint8_t_;
    int8_t int8_t_;
};

template <class T> INTRINSIC T divisor(T a, T b) { return b == 0 || (b == T(-1) && a < 0) ? 3 : b; }
template <class T> INTRINSIC T quotient(T a, T b) { return a / divisor(a, b); }
template <class T> INTRINSIC T rest(T a, T b) { return a % divisor(a, b); }

// The sign and the payload of a NaN differ between chips.
template <class T> INTRINSIC T one_nan(T a) { return a != a ? T(__builtin_nanf("")) : a; }
template <class T> INTRINSIC T within(T a, T low, T high) { return a >= low && a <= high ? a : 1; }

template <class T> INTRINSIC uint64_t bits(T a) { return a; }
INTRINSIC uint64_t bits(half a) { return __half_as_ushort(one_nan(a)); }
INTRINSIC uint64_t bits(float a) { return __float_as_uint(one_nan(a)); }
INTRINSIC uint64_t bits(double a) { return __double_as_longlong(one_nan(a)); }
INTRINSIC uint64_t bits(half_x2 a) { return bits(half(a.x)) | bits(half(a.y)) << 16; }
INTRINSIC uint64_t bits(float_x2 a) { return bits(float(a.x)) | bits(float(a.y)) << 32; }
INTRINSIC uint64_t bits(int16_t_x2 a) { return __builtin_bit_cast(uint32_t, a); }
INTRINSIC uint64_t bits(uint16_t_x2 a) { return __builtin_bit_cast(uint32_t, a); }

template <class T> INTRINSIC void note(uint64_t &record, T value) { record = record * 33 + bits(value); }
