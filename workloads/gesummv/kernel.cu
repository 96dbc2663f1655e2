#include "kernel.h"

#define CHUNK 1024 /* elements: a page */

/* y = aAx + bBx. Each thread walks its own row of both matrices, a chunk of each in turn. */
KERNEL sum_products(const float *A, const float *B, const float *x, float *y, Index n, Index a,
                    Index b)
{
    GROUPS(i, n, THREAD) {
        const float *vector = READ(x, 0, n);
        float sum_a = 0, sum_b = 0;

        for (Index first = 0; first < n; first += CHUNK) {
            Index width = smaller(CHUNK, n - first);
            const float *of_a = READ(A, i * n + first, width);
            const float *of_b = READ(B, i * n + first, width);

            EACH(j, width) {
                sum_a += of_a[j] * vector[first + j];
                sum_b += of_b[j] * vector[first + j];
            }
            WORK(4 * width);
        }

        float *out = WRITE(y, i, 1);

        EACH(once, 1)
            *out = a * sum_a + b * sum_b;
    }
}
