// SPDX-License-Identifier: MIT
/* Asks a policy all that the fault path would, for faults that each fall on a random block. */
#include "policy.h"

#define MAX_BLOCKS 65536
#define MAX_VALUES 64
#define FAULT_INTERVAL_NS 20000
#define COPY_NS 66000

static struct block {
    struct uvmctl_block_view view;
    struct uvmctl_block_notes notes;
    struct uvmctl_history history;
} blocks[MAX_BLOCKS];

static void fault(const struct uvmctl_policy *policy, const uint32_t *values,
                  struct uvmctl_scene *scene, struct block *block, uint64_t random)
{
    uint8_t utlb = random >> 8 & 63;

    uvmctl_history_add(&block->history, utlb);
    block->view.sharing = uvmctl_sharing_degree(&block->history);
    if (policy->plan) {
        scene->block = &block->view;
        scene->notes = &block->notes;
        scene->sighting.utlb = utlb;
        scene->sighting.on_gpu = block->view.place == UVMCTL_RESIDENT;
        block->view.step = policy->plan(values, scene).step;
    }
    if (policy->decide(values, scene->gpu, &block->view).remote_ns) {
        block->view.place = UVMCTL_REMOTE;
    } else {
        block->view.left_ns = policy->rank ? policy->rank(values, scene->gpu, &block->view) : 0;
        block->view.place = random >> 16 & 1 ? UVMCTL_RESIDENT : UVMCTL_EVICTED;
    }
}

void replay(const struct uvmctl_policy *policy, uint32_t block_count, uint32_t faults)
{
    struct uvmctl_gpu_view gpu = {.copy_ns = COPY_NS, .remote_blocks = block_count / 2};
    struct uvmctl_gpu_notes gpu_notes = {0};
    struct uvmctl_region_notes region = {0};
    struct uvmctl_scene scene = {
        .gpu = &gpu,
        .gpu_notes = &gpu_notes,
        .region = &region,
        .sighting = {UVMCTL_BLOCK_PAGES, .reads = true, .hit_probe = true, .may_stay = true},
    };
    uint32_t values[MAX_VALUES], i;
    uint64_t random = 1;

    for (i = 0; i < policy->param_count; i++)
        values[i] = policy->params[i].initial;
    while (faults--) {
        random = random * 6364136223846793005ULL + 1442695040888963407ULL;
        gpu.now_ns += FAULT_INTERVAL_NS;
        gpu.free_blocks = random >> 24 & 1;
        fault(policy, values, &scene, &blocks[(random >> 32) % block_count % MAX_BLOCKS], random);
    }
}
