#include "kernel.h"

#define TAPS 3 /* on each side of the filter */
#define HALO (TAPS - 1)
#define TILE_WIDTH 1024
#define TILE_HEIGHT 8

/* Filters an image of side n + HALO into one of side n, with a block for each tile. */
KERNEL convolve(const float *image, const float *filter, float *filtered, Index n)
{
    SHARED float patch[TILE_HEIGHT + HALO][TILE_WIDTH + HALO], taps[TAPS * TAPS];
    Index across = pieces_of(n, TILE_WIDTH), stride = n + HALO;

    GROUPS(tile, pieces_of(n, TILE_HEIGHT) * across, BLOCK) {
        Index top = tile / across * TILE_HEIGHT, left = tile % across * TILE_WIDTH;
        Index height = smaller(TILE_HEIGHT, n - top), width = smaller(TILE_WIDTH, n - left);
        const float *weights = READ(filter, 0, TAPS * TAPS);
        const float *in =
            READ_STRIDED(image, top * stride + left, width + HALO, stride, height + HALO);

        EACH(tap, TAPS * TAPS)
            taps[tap] = weights[tap];
        for (Index y = 0; y < height + HALO; y++)
            EACH(x, width + HALO)
                patch[y][x] = in[y * stride + x];
        SYNC();
        WORK(2 * TAPS * TAPS * height * width);

        float *out = WRITE_STRIDED(filtered, top * n + left, width, n, height);

        for (Index y = 0; y < height; y++)
            EACH(x, width) {
                float sum = 0;

                for (int tap = 0; tap < TAPS * TAPS; tap++)
                    sum += taps[tap] * patch[y + tap / TAPS][x + tap % TAPS];
                out[y * n + x] = sum;
            }
    }
}
