#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int8_t i8;
typedef int16_t i16;
typedef int32_t i32;
typedef int64_t i64;

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL
#define SHARED_POINTER
#define UNROLLED

#define float_size fabsf
#define square_root(value) _Generic((value), float : sqrtf, default : sqrt)(value)
#define exponential expf
#define logarithm logf
#define atomic_add_u64(target, value) __atomic_fetch_add(target, value, __ATOMIC_RELAXED)
#define atomic_max_u32 atomic_max_u64
#define atomic_max_u64(target, value)                                                              \
    do {                                                                                           \
        __typeof__(*(target) + 0) held = __atomic_load_n(target, __ATOMIC_RELAXED);                \
        while (held < (value) &&                                                                   \
               !__atomic_compare_exchange_n(target, &held, value, true, __ATOMIC_RELAXED,          \
                                            __ATOMIC_RELAXED)) {                                   \
        }                                                                                          \
    } while (0)

// Unlike fminf and fmaxf, these vectorise.

FUNCTION float lesser_number(float a, float b)
{
    return a < b ? a : b;
}

FUNCTION float greater_number(float a, float b)
{
    return a > b ? a : b;
}

FUNCTION u32 float_bits(float value)
{
    u32 bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

FUNCTION float bits_float(u32 bits)
{
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FUNCTION u64 double_bits(double value)
{
    u64 bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

FUNCTION double bits_double(u64 bits)
{
    double value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}
