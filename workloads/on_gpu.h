/* The vocabulary on a GPU: each lane runs the group's code, and declarations cost nothing. */
#pragma once

#ifdef __cplusplus
#define KERNEL extern "C" __global__ __launch_bounds__(BLOCK) void
#else /* the tests run the lanes on a CPU, as C */
#define KERNEL void
#endif
#define HELPER static __device__ __forceinline__
#define SHARED __shared__

/* The body runs once, or not at all in the spare groups of the last block. */
#define GROUPS(group, n, lanes)                                                                    \
    for (Index LANES = (lanes), group = ((Index)blockIdx.x * BLOCK + threadIdx.x) / LANES;         \
         group < (n); group = (n))
#define STEER(i, n) for (Index i = threadIdx.x % LANES; i < (n); i += LANES)
#define EACH(i, n) STEER(i, n)
#define SYNC() __syncthreads()

#define COPIES 1
#define COPY(i) 0

HELPER void declare(int op, const void *start, Index n, Index stride, Index count)
{
}

HELPER void WORK(Index flops)
{
}

HELPER void atomic_add(float *total, float value)
{
    atomicAdd(total, value);
}

HELPER float warp_sum(const float parts[COPIES])
{
    float sum = parts[0];

    for (int distance = WARP / 2; distance; distance /= 2)
        sum += __shfl_xor_sync(0xffffffffu, sum, distance);
    return sum;
}
