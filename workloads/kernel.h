/* The vocabulary of a kernel, which compiles as CUDA and as host C. See docs/workloads.md. */
#pragma once

/* Every argument is an Index or a pointer to 4-byte elements. */
typedef long long Index;

/* The lanes in a group. Every block has BLOCK threads. */
enum {
    THREAD = 1,
    WARP = 32,
    BLOCK = 256
};

/* In the order of uvmctl.workloads.stream.OPS. */
enum {
    OP_READ,
    OP_WRITE,
    OP_ATOMIC
};

#ifdef __CUDACC__
#include "on_gpu.h"
#else
#include "on_host.h"
#endif

/* Each declares `count` runs of `n` elements, `stride` apart, and gives the first's address. */
#define ACCESS(op, array, first, n, stride, count)                                                 \
    (declare(op, (array) + (first), n, stride, count), (array) + (first))
#define READ_STRIDED(...) ACCESS(OP_READ, __VA_ARGS__)
#define WRITE_STRIDED(...) ACCESS(OP_WRITE, __VA_ARGS__)
#define READ(array, first, n) READ_STRIDED(array, first, n, 0, 1)
#define WRITE(array, first, n) WRITE_STRIDED(array, first, n, 0, 1)
#define UPDATE(array, first, n) ((void)READ(array, first, n), WRITE(array, first, n))
#define ATOMIC(array, first, n) ACCESS(OP_ATOMIC, array, first, n, 0, 1)

HELPER Index smaller(Index a, Index b)
{
    return a < b ? a : b;
}

HELPER Index pieces_of(Index total, Index piece)
{
    return (total + piece - 1) / piece;
}
