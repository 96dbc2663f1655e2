/* The vocabulary on the host: one call runs every group in turn, with host.c watching. */
#pragma once

#include <math.h>
#include <stdbool.h>

#define KERNEL void
#define HELPER static inline
#define SHARED static

extern bool host_computes;
bool host_enter_group(Index group, Index groups, Index lanes);
void declare(int op, const void *start, Index n, Index stride, Index count);
void WORK(Index flops);

#define GROUPS(group, n, lanes)                                                                    \
    for (Index LANES = (lanes), group = 0; host_enter_group(group, n, LANES); group++)
#define STEER(i, n) for (Index i = 0; i < (n); i++)
#define EACH(i, n) for (Index i = 0, i##_end = host_computes ? (n) : 0; i < i##_end; i++)
#define SYNC() ((void)0)

/* What a GPU keeps in each lane's registers is an array here. */
#define COPIES BLOCK
#define COPY(i) ((i) % LANES)

HELPER void atomic_add(float *total, float value)
{
    *total += value;
}

HELPER float warp_sum(const float parts[COPIES])
{
    float sum = 0;

    for (int lane = 0; lane < WARP; lane++)
        sum += parts[lane];
    return sum;
}
