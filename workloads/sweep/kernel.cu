#include "kernel.h"

/* x = factor * x, with a warp for each piece. */
KERNEL scale(float *x, Index pieces, Index width, Index factor)
{
    GROUPS(piece, pieces, WARP) {
        float *values = UPDATE(x, piece * width, width);

        EACH(i, width)
            values[i] *= factor;
        WORK(width);
    }
}
