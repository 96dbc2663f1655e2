// SPDX-License-Identifier: MIT
/*
 * ARIADNE (HPCA 2026), written from its description. The defaults are the paper's;
 * docs/policies.md lists the values that give its authors' released variant.
 */
#include "policy.h"

#define MAX_US 10000000

enum {
    SHARING_THRESHOLD,
    IGNORE_DUPLICATES,
    EXPECT_US,
    EXPECT_MEAN_SHARING,
    EXPECT_WHILE_ACTIVE,
    SHARING_WEIGHT_US,
    REMOTE_US,
    REMOTE_US_PER_BLOCK,
    REMOTE_REPEAT_FACTOR,
    REMOTE_ONLY_EXCESS,
    RESERVE_BLOCKS,
    POPULATE_AHEAD,
};

static const struct uvmctl_param params[] = {
    [SHARING_THRESHOLD] = {"sharing_threshold", "uTLBs", 0, UVMCTL_HISTORY, 3,
                           "With memory short, fetch the whole block only above this degree"},
    [IGNORE_DUPLICATES] = {"ignore_duplicates", "flag", 0, 1, 0,
                           "Leave duplicate faults out of the sharing degree"},
    [EXPECT_US] = {"expect_us", "us", 0, MAX_US, 500000,
                   "How long an evicted block that is likely to return stays in the working set"},
    [EXPECT_MEAN_SHARING] =
        {"expect_mean_sharing", "percent", 0, 100 * UVMCTL_HISTORY + 1, 300,
         "Expect a block with no history back if the mean degree is below this"},
    [EXPECT_WHILE_ACTIVE] = {"expect_while_active", "percent", 0, 1000, 0,
                             "Go on expecting while the working set exceeds this share of the "
                             "resident blocks; 0 never does"},
    [SHARING_WEIGHT_US] = {"sharing_weight_us", "us", 0, MAX_US, 100,
                           "How much younger each degree of sharing makes a block at eviction"},
    [REMOTE_US] = {"remote_us", "us", 0, MAX_US, 100000,
                   "How long a returning block is mapped remotely; 0 turns zero-copy off"},
    [REMOTE_US_PER_BLOCK] = {"remote_us_per_block", "us", 0, 1000, 0,
                             "Lengthen that term to this much per block of the working set"},
    [REMOTE_REPEAT_FACTOR] = {"remote_repeat_factor", "times", 1, 100, 1,
                              "Multiplies the term of a block that has been remote before"},
    [REMOTE_ONLY_EXCESS] = {"remote_only_excess", "flag", 0, 1, 0,
                            "Map only as many blocks remotely as the working set exceeds memory"},
    [RESERVE_BLOCKS] = {"reserve_blocks", "blocks", 0, 32, 1,
                        "Free blocks that a background thread keeps ready; 0 evicts on demand"},
    [POPULATE_AHEAD] = {"populate_ahead", "flag", 0, 1, 1,
                        "Prepare a batch's next blocks on a second thread while one is copied"},
};

/* The part of the working set that is not in GPU memory. */
static uint64_t absent_blocks(const struct uvmctl_gpu_view *gpu)
{
    return (uint64_t)gpu->remote_blocks + gpu->expected_blocks;
}

static uint64_t working_set(const struct uvmctl_gpu_view *gpu)
{
    return gpu->resident_blocks + absent_blocks(gpu);
}

static struct uvmctl_tuning tune(const uint32_t *values)
{
    return (struct uvmctl_tuning){
        .reserve_blocks = values[RESERVE_BLOCKS],
        .workers = values[POPULATE_AHEAD],
        .ignore_duplicates = values[IGNORE_DUPLICATES],
    };
}

static uint64_t remote_term_ns(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                               const struct uvmctl_block_view *block)
{
    uint64_t us = values[REMOTE_US_PER_BLOCK] * working_set(gpu);

    if (us < values[REMOTE_US])
        us = values[REMOTE_US];
    return us * (block->was_remote ? values[REMOTE_REPEAT_FACTOR] : 1) * UVMCTL_NS_PER_US;
}

static struct uvmctl_decision decide(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                                     const struct uvmctl_block_view *block)
{
    uint64_t unplaced = values[REMOTE_ONLY_EXCESS] ? gpu->expected_blocks : absent_blocks(gpu);
    bool ample = absent_blocks(gpu) < gpu->free_blocks;
    struct uvmctl_decision decision = {
        .whole_block = ample || block->sharing > values[SHARING_THRESHOLD],
    };

    /* A released block migrates: it was still in use when its term ended. */
    if (block->place == UVMCTL_EVICTED && unplaced > gpu->free_blocks && values[REMOTE_US])
        decision.remote_ns = remote_term_ns(values, gpu, block);
    return decision;
}

static uint64_t rank(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                     const struct uvmctl_block_view *block)
{
    return gpu->now_ns + block->sharing * UVMCTL_NS_PER_US * values[SHARING_WEIGHT_US];
}

static uint64_t expect_ns(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                          const struct uvmctl_block_view *block)
{
    uint64_t term = values[EXPECT_US] * UVMCTL_NS_PER_US, away = gpu->now_ns - block->left_ns;
    uint64_t crowded = (uint64_t)values[EXPECT_WHILE_ACTIVE] * gpu->resident_blocks;
    bool likely = block->return_us == UVMCTL_NO_RETURN
                      ? gpu->mean_sharing_percent < values[EXPECT_MEAN_SHARING]
                      : block->return_us <= values[EXPECT_US];

    if (away < term)
        return likely ? term - away : 0;
    return crowded && working_set(gpu) * 100 > crowded ? term : 0;
}

const struct uvmctl_policy uvmctl_policy_ariadne = {
    .name = "ariadne",
    .help = "Prefetches and evicts by sharing degree, and reads what does not fit in place",
    .params = params,
    .param_count = UVMCTL_LENGTH(params),
    .tune = tune,
    .decide = decide,
    .rank = rank,
    .expect_ns = expect_ns,
};
