// SPDX-License-Identifier: MIT
/*
 * Stall time, per uTLB, block and process: from the first fault in a batch to that batch's
 * completed replay, on the GPU's clock. No interval starts before the previous batch ended, so
 * they never overlap. Flushed faults come back with new timestamps, so it is a lower bound.
 */
#include "state.h"

void uvmctl_stall_open(struct uvmctl_block *block, const uvm_fault_buffer_entry_t *fault)
{
    struct uvmctl_gpu *gpu = block->region->gpu;
    struct uvmctl_utlb *utlb = &gpu->utlbs[fault->fault_source.utlb_id];
    u64 since = max_t(u64, fault->timestamp, gpu->batch_end_ns);

    if (block->stall_slot != UVMCTL_NO_SLOT) {
        gpu->stalls[block->stall_slot].since_ns =
            min(gpu->stalls[block->stall_slot].since_ns, since);
    } else if (gpu->stall_count < gpu->stall_capacity) {
        block->stall_slot = gpu->stall_count++;
        gpu->stalls[block->stall_slot] = (struct uvmctl_stall){block, since};
    }

    /* Hub clients have no uTLB of their own. */
    if (fault->fault_source.client_type == UVM_FAULT_CLIENT_TYPE_GPC) {
        utlb->stalled_since_ns = min(utlb->stalled_since_ns, since);
        utlb->faults++;
    }
}

static u64 elapsed(u64 since_ns, u64 end_ns)
{
    return end_ns > since_ns ? end_ns - since_ns : 0;
}

/* Returns the batch's longest stall. An end of zero forgets the batch. */
u64 uvmctl_stalls_close(struct uvmctl_gpu *gpu, u64 end_ns)
{
    u64 longest = 0, process_stall = 0;
    struct uvmctl_process *process = NULL;
    u32 i;

    if (!gpu->stall_count && !gpu->batch.surveyed)
        return 0;

    /* A batch is sorted by VA space, so each process's blocks are neighbours. */
    for (i = 0; i < gpu->stall_count; i++) {
        struct uvmctl_block *block = gpu->stalls[i].block;
        u64 stall = elapsed(gpu->stalls[i].since_ns, end_ns);

        if (!block)
            continue;
        if (block->region->process != process)
            process_stall = 0;
        process = block->region->process;
        if (stall > process_stall) {
            uvmctl_count(process, gpu->index, stall_ns, stall - process_stall);
            process_stall = stall;
        }
        longest = max(longest, stall);
        block->stall_ns += stall;
        block->stall_slot = UVMCTL_NO_SLOT;
    }
    gpu->stall_count = 0;
    for (i = 0; i < gpu->utlb_count; i++) {
        gpu->utlbs[i].stall_ns += elapsed(gpu->utlbs[i].stalled_since_ns, end_ns);
        gpu->utlbs[i].stalled_since_ns = UVMCTL_NEVER;
    }
    gpu->batch.surveyed = 0;
    gpu->batch_end_ns = end_ns;
    return longest;
}
