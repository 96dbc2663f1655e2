/*
 * C[i][j] = finish(sum over k of term(staged(A[i][k]), staged(B[j][k])), C[i][j]), a block for each
 * tile of C. The includer defines those three, FLOPS_PER_TERM and READS_C.
 */
#pragma once

#include "kernel.h"

#define TILE 128  /* rows of A, and of B, that a block pairs */
#define SLAB 1024 /* columns declared at a time: a page of each row */
#define STAGE 32  /* columns in shared memory at a time */
#define SIDE 16   /* the lanes form a square, SIDE by SIDE */
#define SHARE (TILE / SIDE)

/* The spare column spreads a column's elements over the banks. */
typedef float Stage[TILE][STAGE + 1];

HELPER void add_terms(float sums[SHARE][SHARE], Stage a, Stage b, int lane)
{
    for (int k = 0; k < STAGE; k++)
        for (int i = 0; i < SHARE; i++)
            for (int j = 0; j < SHARE; j++)
                sums[i][j] += term(a[lane / SIDE + i * SIDE][k], b[lane % SIDE + j * SIDE][k]);
}

HELPER void store_sums(float *tile, Index stride, float sums[SHARE][SHARE], int lane)
{
    for (int i = 0; i < SHARE; i++)
        for (int j = 0; j < SHARE; j++) {
            float *out = tile + (lane / SIDE + i * SIDE) * stride + lane % SIDE + j * SIDE;

            *out = finish(sums[i][j], READS_C ? *out : 0);
        }
}

/* A is m by depth and B is n by depth, in whole tiles and slabs. */
KERNEL pair_rows(const float *A, const float *B, float *C, Index m, Index n, Index depth)
{
    SHARED Stage a, b;

    GROUPS(tile, (m / TILE) * (n / TILE), BLOCK) {
        Index top = tile / (n / TILE) * TILE, left = tile % (n / TILE) * TILE;
        float sums[COPIES][SHARE][SHARE] = {{{0}}};

        for (Index slab = 0; slab < depth; slab += SLAB) {
            const float *of_a = READ_STRIDED(A, top * depth + slab, SLAB, depth, TILE);
            const float *of_b = READ_STRIDED(B, left * depth + slab, SLAB, depth, TILE);

            for (int first = 0; first < SLAB; first += STAGE) {
                EACH(cell, TILE * STAGE) {
                    Index row = cell / STAGE, k = cell % STAGE;

                    a[row][k] = staged(of_a[row * depth + first + k]);
                    b[row][k] = staged(of_b[row * depth + first + k]);
                }
                SYNC();
                EACH(lane, BLOCK)
                    add_terms(sums[COPY(lane)], a, b, lane);
                SYNC();
            }
            WORK((Index)FLOPS_PER_TERM * TILE * TILE * SLAB);
        }

        if (READS_C)
            (void)READ_STRIDED(C, top * n + left, TILE, n, TILE);

        float *out = WRITE_STRIDED(C, top * n + left, TILE, n, TILE);

        EACH(lane, BLOCK)
            store_sums(out, n, sums[COPY(lane)], lane);
    }
}
