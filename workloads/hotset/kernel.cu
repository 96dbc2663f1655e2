#include "kernel.h"

/* Adds 1 to the pieces of x that picks[first...] lists, with a warp for each. None repeats. */
KERNEL visit(const int *picks, float *x, Index first, Index count, Index width)
{
    GROUPS(pick, count, WARP) {
        Index piece = *READ(picks, first + pick, 1);
        float *values = UPDATE(x, piece * width, width);

        EACH(i, width)
            values[i] += 1;
        WORK(width);
    }
}
