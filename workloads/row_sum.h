/* The gather that a graph convolution and an embedding bag have in common. */
#pragma once

#include "kernel.h"

/*
 * Row `target` of Y becomes the sum of the rows of X that `ids` lists, times `weights` if there are
 * any. The caller has declared those two.
 */
HELPER void sum_rows(Index LANES, const float *X, Index width, const int *ids, const float *weights,
                     Index count, float *Y, Index target)
{
    for (Index k = 0; k < count; k++) {
        (void)READ(X, ids[k] * width, width);
        WORK((weights ? 2 : 1) * width);
    }

    float *out = WRITE(Y, target * width, width);

    EACH(j, width) {
        float sum = 0;

        for (Index k = 0; k < count; k++)
            sum += (weights ? weights[k] : 1) * X[ids[k] * width + j];
        out[j] = sum;
    }
}
