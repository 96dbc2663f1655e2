/* Turns what a kernel declares into rows, or holds the kernel to it. Driven by host.py. */
#include <stdint.h>
#include <stdlib.h>

#include "kernel.h"

#define WORD ((Index)sizeof(uint32_t))
#define POISON 0x7fffffffu /* a NaN, and the largest int */

enum mode {
    MODE_SIZE,    /* only finds how many threads the launch has */
    MODE_RECORD,  /* makes rows, and skips the arithmetic */
    MODE_CHECKED, /* computes in mirrors that hold only the declared runs */
    MODE_DIRECT   /* computes in place */
};

enum failure {
    FAILURE_NONE,
    FAILURE_OUTSIDE_BUFFERS,
    FAILURE_NO_MEMORY
};

struct buffer {
    uint32_t *start;  /* as the kernel sees it */
    uint32_t *values; /* what it mirrors, in MODE_CHECKED */
    Index words;
};

/* uvmctl.workloads.stream.ROW */
struct row {
    uint64_t offset, bytes, stride;
    uint32_t count, compute_ns;
    int32_t cta;
    uint16_t thread, buffer;
    uint32_t op, kernel;
};

struct launch {
    Index mode;
    const struct buffer *buffers;
    Index buffer_count;
    double lane_flop_ns;
    /* The outcome. */
    struct row *rows;
    Index row_count, threads, failure;
};

bool host_computes;
static struct launch *launch;
static Index row_capacity, group_lanes, group_last_thread, group_first_row;

void host_begin(struct launch *next)
{
    launch = next;
    host_computes = launch->mode >= MODE_CHECKED;
    row_capacity = group_first_row = 0;
}

void host_end(void)
{
    free(launch->rows);
    launch = NULL;
}

static void for_each_word(const struct row *row, void (*act)(uint32_t *mirror, uint32_t *value))
{
    const struct buffer *buffer = &launch->buffers[row->buffer];

    for (Index run = 0; run < row->count; run++) {
        Index first = (row->offset + run * row->stride) / WORD;

        for (Index word = first; word < first + (Index)row->bytes / WORD; word++)
            act(buffer->start + word, buffer->values + word);
    }
}

static void reveal(uint32_t *mirror, uint32_t *value)
{
    /* Anything else is what this group has read or written already. */
    if (*mirror == POISON)
        *mirror = *value;
}

static void keep(uint32_t *mirror, uint32_t *value)
{
    *value = *mirror;
}

static void hide(uint32_t *mirror, uint32_t *value)
{
    *mirror = POISON;
}

static void settle_mirrors(void)
{
    for (Index i = 0; i < launch->row_count; i++)
        if (launch->rows[i].op != OP_READ)
            for_each_word(&launch->rows[i], keep);
    for (Index i = 0; i < launch->row_count; i++)
        for_each_word(&launch->rows[i], hide);
    launch->row_count = 0;
}

bool host_enter_group(Index group, Index groups, Index lanes)
{
    if (launch->mode == MODE_CHECKED)
        settle_mirrors();
    launch->threads = groups * lanes;
    group_lanes = lanes;
    group_last_thread = (group + 1) * lanes - 1;
    group_first_row = launch->row_count;
    return group < groups && launch->mode != MODE_SIZE && !launch->failure;
}

static struct row *append_row(void)
{
    if (launch->row_count == row_capacity) {
        Index capacity = row_capacity ? 2 * row_capacity : 1024;
        struct row *rows = realloc(launch->rows, capacity * sizeof(*rows));

        if (!rows)
            return NULL;
        launch->rows = rows;
        row_capacity = capacity;
    }
    return &launch->rows[launch->row_count++];
}

void declare(int op, const void *start, Index n, Index stride, Index count)
{
    if (launch->mode == MODE_DIRECT || !n || !count)
        return;

    for (Index i = 0; i < launch->buffer_count; i++) {
        Index offset = (intptr_t)start - (intptr_t)launch->buffers[i].start;

        if (offset < 0 || offset / WORD + (count - 1) * stride + n > launch->buffers[i].words)
            continue;

        struct row *row = append_row();

        if (!row) {
            launch->failure = FAILURE_NO_MEMORY;
            return;
        }
        *row = (struct row){
            .offset = offset,
            .bytes = n * WORD,
            .stride = stride * WORD,
            .count = count,
            .cta = group_last_thread / BLOCK,
            .thread = group_last_thread % BLOCK,
            .buffer = i,
            .op = op,
        };
        if (launch->mode == MODE_CHECKED && op != OP_WRITE)
            for_each_word(row, reveal);
        return;
    }
    launch->failure = FAILURE_OUTSIDE_BUFFERS;
}

void WORK(Index flops)
{
    if (launch->row_count == group_first_row)
        return;

    struct row *row = &launch->rows[launch->row_count - 1];
    double ns = row->compute_ns + (double)flops / group_lanes * launch->lane_flop_ns + 0.5;

    row->compute_ns = ns < UINT32_MAX ? ns : UINT32_MAX;
}
