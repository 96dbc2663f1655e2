#include "kernel.h"

HELPER int larger(int a, int b)
{
    return a > b ? a : b;
}

/*
 * Fills one anti-diagonal of tiles of `scores`, whose side is n + 1, with a block for each tile.
 * A tile's side is at most BLOCK. Within it, too, the cells of an anti-diagonal are independent.
 */
KERNEL align(const int *similarity, int *scores, Index n, Index side, Index diagonal, Index gap)
{
    /* The last three anti-diagonals, by row. Row 0 and column 0 belong to the neighbours. */
    SHARED int waves[3][BLOCK + 1];
    Index last = pieces_of(n, side) - 1, stride = n + 1;
    Index first_row = diagonal - smaller(diagonal, last);

    GROUPS(tile, smaller(diagonal, last) - first_row + 1, BLOCK) {
        Index top = (first_row + tile) * side, left = diagonal * side - top;
        Index height = smaller(side, n - top), width = smaller(side, n - left);
        Index corner = top * stride + left;
        const int *above = READ(scores, corner, width + 1);
        const int *beside = READ_STRIDED(scores, corner + stride, 1, stride, height);
        const int *matches = READ_STRIDED(similarity, top * n + left, width, n, height);

        WORK(5 * height * width);

        int *out = WRITE_STRIDED(scores, corner + stride + 1, width, stride, height);

        for (int wave = 0; wave <= height + width; wave++) {
            EACH(y, height + 1) {
                int *now = waves[wave % 3];
                const int *before = waves[(wave + 2) % 3], *earlier = waves[(wave + 1) % 3];
                Index x = wave - y;

                if (x < 0 || x > width)
                    continue;
                if (x == 0 || y == 0) {
                    now[y] = y == 0 ? above[x] : beside[(y - 1) * stride];
                    continue;
                }
                now[y] = larger(earlier[y - 1] + matches[(y - 1) * n + x - 1],
                                larger(before[y - 1], before[y]) - (int)gap);
                out[(y - 1) * stride + x - 1] = now[y];
            }
            SYNC();
        }
    }
}
