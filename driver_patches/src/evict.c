// SPDX-License-Identifier: MIT
/* The order of eviction, and eviction ahead of need. */
#include "state.h"
#include "trace.h"

/* Bounds the time spent under PMM's spinlock. Past it, the stock order decides. */
#define VICTIM_SCAN_LIMIT 32

static void drop_rank(struct uvmctl_gpu *gpu, struct uvmctl_rank *rank)
{
    if (!rank->owner)
        return;
    timerqueue_del(&gpu->ranked, &rank->node);
    rank->owner->root = U32_MAX;
    rank->owner = NULL;
}

void uvmctl_unrank(struct uvmctl_block *block)
{
    if (block->root != U32_MAX)
        drop_rank(block->gpu, &block->gpu->ranks[block->root]);
}

bool uvmctl_unrank_any(struct uvmctl_gpu *gpu)
{
    struct timerqueue_node *first = timerqueue_getnext(&gpu->ranked);

    if (first)
        drop_rank(gpu, container_of(first, struct uvmctl_rank, node));
    return first;
}

/* Small blocks share a root chunk, which then has the rank of the latest to fault. */
void uvmctl_rank(struct uvmctl_block *block, u32 root, u64 value)
{
    struct uvmctl_rank *rank = &block->gpu->ranks[root];

    uvmctl_unrank(block);
    drop_rank(block->gpu, rank);
    block->root = root;
    rank->owner = block;
    rank->node.expires = min_t(u64, value, KTIME_MAX);
    timerqueue_add(&block->gpu->ranked, &rank->node);
}

static uvm_gpu_chunk_t *lowest_ranked(struct uvmctl_gpu *gpu, uvm_pmm_gpu_t *pmm,
                                      uvmctl_evictable_t evictable)
{
    struct timerqueue_node *node = timerqueue_getnext(&gpu->ranked);
    u32 scanned;

    for (scanned = 0; node && scanned < VICTIM_SCAN_LIMIT; scanned++) {
        struct uvmctl_rank *rank = container_of(node, struct uvmctl_rank, node);
        uvm_gpu_chunk_t *root = &pmm->root_chunks.array[rank - gpu->ranks].chunk;

        node = timerqueue_iterate_next(node);
        /* Evicting a block before its faults are replayed would only raise them again. */
        if (!list_empty(&rank->owner->in_batch))
            continue;
        if (evictable(pmm, root))
            return root;
        drop_rank(gpu, rank);
    }
    return NULL;
}

/*
 * Moves the policy's victim to the head of the used list. A chunk that no policy has ranked
 * keeps its turn there, so memory under stock rules ages as it always did.
 */
void uvmctl_order_victims(uvm_pmm_gpu_t *pmm, uvmctl_evictable_t evictable)
{
    struct list_head *used = &pmm->root_chunks.va_block_used;
    uvm_gpu_chunk_t *victim = list_first_entry_or_null(used, uvm_gpu_chunk_t, list);
    struct uvmctl_gpu *gpu = uvmctl_gpu_of(uvm_pmm_to_gpu(pmm));

    if (!gpu || !victim)
        return;
    spin_lock(&gpu->lock);
    if (gpu->uvm_gpu && !gpu->draining && gpu->ranks[victim->address / UVM_CHUNK_SIZE_MAX].owner)
        victim = lowest_ranked(gpu, pmm, evictable) ?: victim;
    spin_unlock(&gpu->lock);
    list_move(&victim->list, used);
}

static void record_eviction(struct uvmctl_block *block, u64 now_ns)
{
    struct uvmctl_gpu *gpu = block->gpu;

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

void uvmctl_hook_evicted(uvm_gpu_t *uvm_gpu, uvm_va_block_t *va_block, NV_STATUS status)
{
    uvm_va_space_t *va_space = uvm_va_block_get_va_space_maybe_dead(va_block);
    struct uvmctl_process *process = va_space ? uvmctl_process_of(va_space) : NULL;
    struct uvmctl_block *block;

    if (!process || status != NV_OK)
        return;
    uvmctl_count(process, evictions, 1);
    block = uvmctl_block_find(va_block, uvmctl_gpu_of(uvm_gpu));

    /* Reading the GPU's clock crosses the bus. Within a batch, the last reading will do. */
    if (block)
        record_eviction(block,
                        READ_ONCE(block->gpu->batch.surveyed) ? 0 : uvmctl_gpu_time(uvm_gpu));

    if (trace_uvmctl_eviction_enabled()) {
        struct uvmctl_event event =
            uvmctl_event(UVMCTL_EVENT_EVICTION, process, uvmctl_gpu_index(uvm_gpu), va_block->start,
                         uvm_va_block_size(va_block));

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
        target = gpu->reserve_blocks + min_t(u32, gpu->blocks_coming, UVMCTL_EVICT_AHEAD);
        gpu->evict_budget--;
    }
    spin_unlock(&gpu->lock);
    return target;
}

static bool step(struct uvmctl_gpu *gpu, uvm_gpu_t *uvm_gpu)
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
    uvmctl_gpu_work(container_of(work, struct uvmctl_gpu, evict_work), step);
}

/* Each block that arrives renews the budget, so the evictor stops when the faults do. */
void uvmctl_evict_ahead(struct uvmctl_gpu *gpu)
{
    gpu->evict_budget = gpu->reserve_blocks + UVMCTL_EVICT_AHEAD;
    uvmctl_gpu_queue(gpu, &gpu->evict_work);
}
