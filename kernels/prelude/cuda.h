typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;

#define FUNCTION static __device__ __forceinline__
#define GLOBAL
#define SHARED_POINTER
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
#define MEMORY(name) char *name##_base
#define VIEW(type, name) ((type *)name##_base)
#define THREAD_INDEX threadIdx.x
#define GROUP_INDEX ((i64)blockIdx.x)
#define SHARED __shared__
#define BARRIER() __syncthreads()

#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define double_bits(value) ((u64)__double_as_longlong(value))
#define bits_double(bits) __longlong_as_double((i64)(bits))
#define square_root sqrt
#define exponential expf
#define logarithm logf
#define atomic_add_u64 atomicAdd

#define SUM_32_LANES(value, scratch) ((void)(scratch), sum_32_lanes(value))

FUNCTION float sum_32_lanes(float value)
{
    for (int distance = 16; distance > 0; distance /= 2) {
        value += __shfl_down_sync(0xffffffff, value, distance);
    }
    return value;
}
