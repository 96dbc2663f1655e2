/* C = 2AB' + 3C. */
#include "kernel.h"

#define FLOPS_PER_TERM 2
#define READS_C 1

HELPER float staged(float value)
{
    return value;
}

HELPER float term(float a, float b)
{
    return a * b;
}

HELPER float finish(float sum, float old)
{
    return 2 * sum + 3 * old;
}

#include "row_pairs.h"
