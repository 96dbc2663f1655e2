/* C[i][j] is the Hellinger distance between row i of A and row j of B. */
#include "kernel.h"

#define FLOPS_PER_TERM 3
#define READS_C 0

HELPER float staged(float value)
{
    return sqrtf(value);
}

HELPER float term(float a, float b)
{
    return (a - b) * (a - b);
}

HELPER float finish(float sum, float old)
{
    return sqrtf(sum / 2);
}

#include "row_pairs.h"
