#include "kernel.h"

#define UNREACHED (-1)

/*
 * Expands the nodes at one depth. A warp scans WARP nodes, and for each one on the frontier sums
 * its edges' records and marks its new neighbours. Racing warps store the same value.
 */
KERNEL expand(const int *row_starts, const int *columns, const float *records, int *levels,
              float *totals, Index nodes, Index width, Index depth)
{
    GROUPS(batch, pieces_of(nodes, WARP), WARP) {
        Index first_node = batch * WARP, count = smaller(WARP, nodes - first_node);
        const int *own_levels = READ(levels, first_node, count);

        for (Index i = 0; i < count; i++) {
            /* All lanes agree: no level changes to or from `depth` in this launch. */
            if (own_levels[i] != depth)
                continue;

            const int *bounds = READ(row_starts, first_node + i, 2);
            Index first = bounds[0], degree = bounds[1] - first;
            const int *neighbours = READ(columns, first, degree);
            const float *values = READ(records, first * width, degree * width);
            float parts[COPIES] = {0};

            EACH(k, degree * width)
                parts[COPY(k)] += values[k];
            WORK(degree * width);

            STEER(k, degree) {
                Index neighbour = neighbours[k];

                if (*READ(levels, neighbour, 1) == UNREACHED)
                    *WRITE(levels, neighbour, 1) = (int)depth + 1;
            }

            float sum = warp_sum(parts);
            float *total = WRITE(totals, first_node + i, 1);

            EACH(once, 1)
                *total = sum;
        }
    }
}
