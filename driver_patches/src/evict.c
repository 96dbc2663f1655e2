// SPDX-License-Identifier: MIT
/* Records evictions, and evicts ahead of need. */
#include "state.h"
#include "trace.h"

static void record_eviction(struct uvmctl_block *block, u64 now_ns)
{
    struct uvmctl_gpu *gpu = block->region->gpu;

    spin_lock(&gpu->lock);
    uvmctl_unrank(block);
    if (block->view.place != UVMCTL_REMOTE) {
        uvmctl_block_move(block, UVMCTL_EVICTED);
        block->view.left_ns = gpu->view.now_ns = max(gpu->view.now_ns, now_ns);
        if (!block->pinned)
            uvmctl_expect(block);
    }
    spin_unlock(&gpu->lock);
}

void uvmctl_hook_evicted(uvm_gpu_t *uvm_gpu, uvm_va_block_t *va_block, uvm_gpu_root_chunk_t *root,
                         NV_STATUS status)
{
    struct uvmctl_gpu *gpu = uvmctl_gpu_of(uvm_gpu);
    uvm_va_space_t *va_space = uvm_va_block_get_va_space_maybe_dead(va_block);
    struct uvmctl_process *process = va_space ? uvmctl_process_of(va_space) : NULL;
    struct uvmctl_block *block;

    if (!process || status != NV_OK)
        return;
    uvmctl_count(process, uvmctl_gpu_index(uvm_gpu), evictions, 1);
    block = uvmctl_block_find(va_block, gpu);
    if (gpu) {
        spin_lock(&gpu->lock);
        if (gpu->uvm_gpu)
            uvmctl_chunk_release(gpu, root->chunk.address / UVM_CHUNK_SIZE_MAX);
        spin_unlock(&gpu->lock);
    }

    /* Reading the GPU's clock crosses the bus. Within a batch, the last reading will do. */
    if (block)
        record_eviction(
            block, READ_ONCE(block->region->gpu->batch.surveyed) ? 0 : uvmctl_gpu_time(uvm_gpu));

    if (trace_uvmctl_eviction_enabled()) {
        struct uvmctl_event event =
            uvmctl_event(UVMCTL_EVENT_EVICTION, process, uvmctl_gpu_index(uvm_gpu), va_block->start,
                         uvm_va_block_size(va_block));

        uvmctl_event_locate(&event, va_block);
        event.sharing = block ? READ_ONCE(block->view.sharing) : 0;
        trace_uvmctl_eviction(&event);
    }
}

/* Spends the evictor's budget, and returns the number of free chunks to aim for. */
static u32 claim_eviction(struct uvmctl_gpu *gpu)
{
    u32 target = 0;

    spin_lock(&gpu->lock);
    /* On a GPU with little to evict, the fault path must still find a victim of its own. */
    if (gpu->evict_budget && gpu->reserve_blocks &&
        gpu->view.resident_blocks > 4 * (gpu->reserve_blocks + UVMCTL_EVICT_AHEAD)) {
        target = gpu->reserve_blocks +
                 min_t(u32, gpu->blocks_coming + gpu->blocks_promised, UVMCTL_EVICT_AHEAD);
        gpu->evict_budget--;
    }
    spin_unlock(&gpu->lock);
    return target;
}

static bool step(struct uvmctl_gpu *gpu, uvm_gpu_t *uvm_gpu, void *unused)
{
    NV_STATUS status;

    if (uvmctl_pmm_free_chunks(&uvm_gpu->pmm) >= claim_eviction(gpu))
        return false;
    status = uvmctl_pmm_evict_one(&uvm_gpu->pmm);
    if (status == NV_OK)
        atomic64_inc(&uvmctl_totals[UVMCTL_COUNTER(background_evictions)]);
    uvmctl_fall_back("evicting in the background", status);
    return status == NV_OK;
}

void uvmctl_evict_work(struct work_struct *work)
{
    uvmctl_gpu_work(container_of(work, struct uvmctl_gpu, evict_work), step, NULL);
}

/* Each block that arrives renews the budget, so the evictor stops when the faults do. */
void uvmctl_evict_ahead(struct uvmctl_gpu *gpu)
{
    gpu->evict_budget = gpu->reserve_blocks + UVMCTL_EVICT_AHEAD;
    uvmctl_gpu_queue(gpu, &gpu->evict_work);
}
