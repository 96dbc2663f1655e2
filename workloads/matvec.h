/* Products of a square matrix with a vector, one thread for each element of the result. */
#pragma once

#include "kernel.h"

/* y = Ax, or y += Ax. Each thread walks its own row, so all of A is in use at once. */
KERNEL multiply_rows(const float *A, const float *x, float *y, Index n, Index adds)
{
    GROUPS(i, n, THREAD) {
        const float *vector = READ(x, 0, n);
        const float *row = READ(A, i * n, n);
        float sum = 0;

        EACH(j, n)
            sum += row[j] * vector[j];
        WORK(2 * n);

        float *out = adds ? UPDATE(y, i, 1) : WRITE(y, i, 1);

        EACH(once, 1)
            *out = adds ? *out + sum : sum;
    }
}

/* y = A'x, or y += A'x. Each thread walks a column, so a block's reads of a row coalesce. */
KERNEL multiply_columns(const float *A, const float *x, float *y, Index n, Index adds)
{
    GROUPS(strip, pieces_of(n, BLOCK), BLOCK) {
        Index first = strip * BLOCK, width = smaller(BLOCK, n - first);
        const float *vector = READ(x, 0, n);
        const float *columns = READ_STRIDED(A, first, width, n, n);

        WORK(2 * n * width);

        float *out = adds ? UPDATE(y, first, width) : WRITE(y, first, width);

        EACH(j, width) {
            float sum = adds ? out[j] : 0;

            for (Index i = 0; i < n; i++)
                sum += columns[i * n + j] * vector[i];
            out[j] = sum;
        }
    }
}
