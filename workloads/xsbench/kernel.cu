#include "kernel.h"

#define CHANNELS 5           /* kinds of reaction */
#define POINT (1 + CHANNELS) /* a table's entry: an energy, then its cross sections */

/* The last point of the grid whose energy is not above `energy`. */
HELPER Index search(const float *grid, Index points, float energy)
{
    Index low = 0, high = points;

    while (high - low > 1) {
        Index middle = (low + high) / 2;

        if (*READ(grid, middle, 1) > energy)
            high = middle;
        else
            low = middle;
    }
    return low;
}

/*
 * A material's cross sections at an energy, with a thread for each lookup. `grid` merges the
 * energies of all the nuclides; `index` gives, for each of them, the place in every nuclide's
 * table. A material is a run of nuclides: its first, and how many.
 */
KERNEL look_up(const float *energies, const int *materials, const float *grid, const int *index,
               const float *densities, const float *tables, float *sections, Index lookups,
               Index nuclides, Index points)
{
    GROUPS(lookup, lookups, THREAD) {
        float energy = *READ(energies, lookup, 1);
        const int *material = READ(materials, 2 * lookup, 2);
        Index first = material[0], count = material[1];
        Index merged = search(grid, nuclides * points, energy);
        const int *places = READ(index, merged * nuclides + first, count);
        const float *density = READ(densities, first, count);
        float sums[CHANNELS] = {0};

        for (Index k = 0; k < count; k++) {
            Index place = (first + k) * points + places[k];
            const float *low = READ(tables, place * POINT, 2 * POINT), *high = low + POINT;

            EACH(channel, CHANNELS) {
                float share = (energy - low[0]) / (high[0] - low[0]);
                float from = low[1 + channel], to = high[1 + channel];

                sums[channel] += density[k] * (from + share * (to - from));
            }
            WORK(3 + 5 * CHANNELS);
        }

        float *out = WRITE(sections, lookup * CHANNELS, CHANNELS);

        EACH(channel, CHANNELS)
            out[channel] = sums[channel];
    }
}
