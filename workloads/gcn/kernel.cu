#include "row_sum.h"

/* Y = AX, with A in compressed rows and a warp for each node. */
KERNEL aggregate(const int *row_starts, const int *columns, const float *values, const float *X,
                 float *Y, Index nodes, Index width)
{
    GROUPS(node, nodes, WARP) {
        const int *bounds = READ(row_starts, node, 2);
        Index first = bounds[0], degree = bounds[1] - first;
        const int *neighbours = READ(columns, first, degree);
        const float *weights = READ(values, first, degree);

        sum_rows(LANES, X, width, neighbours, weights, degree, Y, node);
    }
}
