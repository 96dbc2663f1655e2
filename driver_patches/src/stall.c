// SPDX-License-Identifier: MIT
/*
 * Stall time, per uTLB, block and process: from the first fault in a batch to that batch's
 * completed replay, on the GPU's clock. No interval starts before the previous batch ended, so
 * they never overlap. Flushed faults come back with new timestamps, so it is a lower bound.
 */
#include "state.h"

void uvmctl_stall_open(struct uvmctl_block *block, const uvm_fault_buffer_entry_t *fault)
{
    struct uvmctl_gpu *gpu = block->gpu;
    struct uvmctl_utlb *utlb = &gpu->utlbs[fault->fault_source.utlb_id];
    u64 since = max_t(u64, fault->timestamp, gpu->batch_end_ns);

    if (list_empty(&block->in_batch)) {
        list_add_tail(&block->in_batch, &gpu->in_batch);
        block->stalled_since_ns = since;
    }
    block->stalled_since_ns = min(block->stalled_since_ns, since);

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
    struct uvmctl_block *block, *next;
    u32 i;

    if (list_empty(&gpu->in_batch) && !gpu->batch.surveyed)
        return 0;

    /* A batch is sorted by VA space, so each process's blocks are neighbours. */
    list_for_each_entry_safe(block, next, &gpu->in_batch, in_batch) {
        u64 stall = elapsed(block->stalled_since_ns, end_ns);

        block->stall_ns += stall;
        process_stall = max(process_stall, stall);
        longest = max(longest, stall);
        if (list_is_last(&block->in_batch, &gpu->in_batch) || next->process != block->process) {
            uvmctl_count(block->process, stall_ns, process_stall);
            process_stall = 0;
        }
        list_del_init(&block->in_batch);
    }
    for (i = 0; i < gpu->utlb_count; i++) {
        gpu->utlbs[i].stall_ns += elapsed(gpu->utlbs[i].stalled_since_ns, end_ns);
        gpu->utlbs[i].stalled_since_ns = UVMCTL_NEVER;
    }
    gpu->batch.surveyed = 0;
    gpu->batch_end_ns = end_ns;
    return longest;
}
