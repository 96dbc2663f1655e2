#include "row_sum.h"

/* Sums the table's rows for each bag of one batch, with a warp for each bag. */
KERNEL pool_bags(const int *ids, const float *table, float *pooled, Index first_bag, Index bags,
                 Index bag_size, Index width)
{
    GROUPS(in_batch, bags, WARP) {
        Index bag = first_bag + in_batch;
        const int *members = READ(ids, bag * bag_size, bag_size);

        sum_rows(LANES, table, width, members, 0, bag_size, pooled, bag);
    }
}
