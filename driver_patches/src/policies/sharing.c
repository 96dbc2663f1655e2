// SPDX-License-Identifier: MIT
/* Many cores on one block means dense access, for which fetching all of it pays. */
#include "policy.h"

enum {
    SHARING_THRESHOLD,
};

static const struct uvmctl_param params[] = {
    [SHARING_THRESHOLD] = {"sharing_threshold", "uTLBs", 0, UVMCTL_HISTORY, 3,
                           "Fetch the whole block when its sharing degree is above this"},
};

static struct uvmctl_decision decide(const uint32_t *values, const struct uvmctl_gpu_view *gpu,
                                     const struct uvmctl_block_view *block)
{
    return (struct uvmctl_decision){.whole_block = block->sharing > values[SHARING_THRESHOLD]};
}

const struct uvmctl_policy uvmctl_policy_sharing = {
    .name = "sharing",
    .help = "Prefetches whole blocks that many cores share",
    .params = params,
    .param_count = UVMCTL_LENGTH(params),
    .decide = decide,
};
