/* What on_gpu.h needs of CUDA, so that its side of the vocabulary runs on a CPU. */
#include <math.h>

#define __CUDACC__
#define __device__
#define __forceinline__ inline
#define __shared__ static

extern struct place {
    unsigned x;
} blockIdx, threadIdx;

void __syncthreads(void);
float __shfl_xor_sync(unsigned mask, float value, int distance);

static inline void atomicAdd(float *total, float value)
{
    *total += value;
}
