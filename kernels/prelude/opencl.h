#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

typedef uchar u8;
typedef ushort u16;
typedef uint u32;
typedef ulong u64;
typedef char i8;
typedef short i16;
typedef int i32;
typedef long i64;

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL __global
#define SHARED_POINTER __local
#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
// A cl_mem cannot point into the middle of a buffer, so the offset travels beside it.
#define MEMORY(name) __global char *name##_base, i64 name##_offset
#define VIEW(type, name) ((__global type *)(name##_base + name##_offset))
#define THREAD_INDEX ((u32)get_local_id(0))
#define GROUP_INDEX ((i64)get_group_id(0))
#define SHARED __local
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLLED _Pragma("unroll")

#define float_bits as_uint
#define bits_float as_float
#define double_bits as_ulong
#define bits_double(bits) as_double((u64)(bits))
#define float_size fabs
#define lesser_number fmin
#define greater_number fmax
#define square_root sqrt
#define exponential exp
#define logarithm log
#define atomic_add_u32 atomic_add
#define atomic_add_u64 atom_add
#define atomic_max_u32 atomic_max
#define atomic_max_u64 atom_max

#define SUM_32_LANES(value, scratch)                                                               \
    (sizeof(value) == sizeof(float) ? sum_32_floats(value, (__local float *)(scratch))             \
                                    : sum_32_doubles(value, (__local double *)(scratch)))

// OpenCL 1.2 has no shuffles. One thread adds all 32, in the order that shuffles would.
#define SUM_32_OF(type)                                                                            \
    FUNCTION type sum_32_##type##s(type value, __local type *scratch)                              \
    {                                                                                              \
        scratch[THREAD_INDEX] = value;                                                             \
        BARRIER();                                                                                 \
        if (THREAD_INDEX % 32 != 0) {                                                              \
            return 0;                                                                              \
        }                                                                                          \
        const type##16 low = vload16(0, scratch + THREAD_INDEX);                                   \
        const type##16 high = vload16(1, scratch + THREAD_INDEX);                                  \
        const type##16 sum16 = (type##16)(low.even + low.odd, high.even + high.odd);               \
        const type##8 sum8 = sum16.even + sum16.odd;                                               \
        const type##4 sum4 = sum8.even + sum8.odd;                                                 \
        const type##2 sum2 = sum4.even + sum4.odd;                                                 \
        return sum2.even + sum2.odd;                                                               \
    }

SUM_32_OF(float)
SUM_32_OF(double)
