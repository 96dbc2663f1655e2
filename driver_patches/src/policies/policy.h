/* SPDX-License-Identifier: MIT */
/*
 * What a policy sees and answers. Policies are pure functions in freestanding C, called under a
 * spinlock: no kernel or NVIDIA types, no floating point, no allocation, bounded time.
 * Times are nanoseconds on the GPU's clock.
 */
#ifndef UVMCTL_POLICY_H
#define UVMCTL_POLICY_H

#ifdef __KERNEL__
#include <linux/stddef.h>
#include <linux/types.h>
#else
#include <stdbool.h>
#include <stdint.h>
#endif

#define UVMCTL_LENGTH(array) (sizeof(array) / sizeof((array)[0]))
#define UVMCTL_NS_PER_US 1000ULL
#define UVMCTL_NEVER (~0ULL)

/* Sharing degree is the number of distinct uTLBs among this many of a block's latest faults. */
#define UVMCTL_HISTORY 16

enum uvmctl_place {
    UVMCTL_ON_HOST,  /* and never yet on this GPU */
    UVMCTL_RESIDENT, /* holds GPU memory */
    UVMCTL_EVICTED,
    UVMCTL_REMOTE,   /* on the host, and mapped from the GPU for a term */
    UVMCTL_RELEASED, /* that term has ended */
};

/* One block of up to 2 MiB, as one GPU has used it. */
struct uvmctl_block_view {
    uint64_t left_ns;   /* when it was last evicted or released */
    uint64_t return_ns; /* from its latest eviction to its next fault, or UVMCTL_NEVER */
    uint8_t place;
    uint8_t sharing;
    uint8_t remote_terms; /* saturates */
};

struct uvmctl_gpu_view {
    uint64_t now_ns;
    uint32_t free_blocks; /* beyond those that the background evictor keeps ready */
    uint32_t resident_blocks;
    uint32_t remote_blocks;
    uint32_t expected_blocks; /* evicted or released, and expected back */
    uint32_t mean_sharing_percent;
};

struct uvmctl_decision {
    uint64_t remote_ns; /* map the block remotely for this long; zero migrates it */
    bool whole_block;   /* when it migrates: all of it, instead of the stock prefetcher's choice */
};

/* How the mechanism should run. All zero is stock. */
struct uvmctl_tuning {
    uint32_t reserve_blocks; /* evict in the background to keep this many free */
    bool populate_ahead;     /* unmap a batch's later blocks from the CPU on a second thread */
    bool ignore_duplicates;  /* when sampling the sharing degree */
};

struct uvmctl_param {
    const char *name;
    const char *unit;
    uint32_t minimum, maximum, initial;
    const char *help;
};

/* An absent callback means stock behaviour. `values` are in the order of `params`. */
struct uvmctl_policy {
    const char *name;
    const char *help;
    const struct uvmctl_param *params;
    uint32_t param_count;

    struct uvmctl_tuning (*tune)(const uint32_t *values);

    /* For a block with faults. It may be asked more than once, and may be overruled. */
    struct uvmctl_decision (*decide)(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                                     const struct uvmctl_block_view *block);

    /* For a block whose faults were just serviced on the GPU. The lowest rank is evicted first. */
    uint64_t (*rank)(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                     const struct uvmctl_block_view *block);

    /* How much longer to expect a block back: asked when it leaves, and when that time is up. */
    uint64_t (*expect_ns)(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                          const struct uvmctl_block_view *block);
};

extern const struct uvmctl_policy uvmctl_policy_sharing;
extern const struct uvmctl_policy uvmctl_policy_ariadne;

/* The first is `stock`. */
extern const struct uvmctl_policy *const uvmctl_policies[];
extern const uint32_t uvmctl_policy_count;

/* The uTLBs of a block's latest faults, oldest overwritten first. */
struct uvmctl_history {
    uint16_t utlbs[UVMCTL_HISTORY];
    uint8_t next;
    uint8_t filled;
};

void uvmctl_history_add(struct uvmctl_history *history, uint16_t utlb);
uint8_t uvmctl_sharing_degree(const struct uvmctl_history *history);

#endif
