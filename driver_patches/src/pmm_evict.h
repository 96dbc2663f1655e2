/* SPDX-License-Identifier: MIT */
/* The part of eviction that needs PMM's static functions. Included once, by uvm_pmm_gpu.c. */
#include "compat.h"

/* Longer than the batch that PMM takes from RM at once, so the count is exact in practice. */
#define UVMCTL_FREE_SCAN_LIMIT 128

static bool uvmctl_root_is_evictable(uvm_pmm_gpu_t *pmm, uvm_gpu_chunk_t *root)
{
    return root->state != UVM_PMM_GPU_CHUNK_STATE_FREE &&
           root->state != UVM_PMM_GPU_CHUNK_STATE_PMA_OWNED && uvmctl_is_user_chunk(root) &&
           chunk_is_evictable(pmm, root);
}

void uvmctl_hook_victim(uvm_pmm_gpu_t *pmm)
{
    uvmctl_order_victims(pmm, uvmctl_root_is_evictable);
}

static NvU32 uvmctl_count_chunks(uvm_pmm_gpu_t *pmm, struct list_head *list)
{
    struct list_head *chunk;
    NvU32 count = 0;

    uvm_spin_lock(&pmm->list_lock);
    list_for_each(chunk, list)
    {
        if (++count >= UVMCTL_FREE_SCAN_LIMIT)
            break;
    }
    uvm_spin_unlock(&pmm->list_lock);
    return count;
}

NvU32 uvmctl_pmm_free_chunks(uvm_pmm_gpu_t *pmm)
{
    NvU32 count = pmm->pma_stats ? pmm->pma_stats->numFreePages2m : 0;
    uvm_pmm_list_zero_t zero;

    for (zero = 0; zero < UVM_PMM_LIST_ZERO_COUNT; zero++)
        count += uvmctl_count_chunks(
            pmm, find_free_list(pmm, UVM_PMM_GPU_MEMORY_TYPE_USER, UVM_CHUNK_SIZE_MAX, zero));
    return count;
}

/* Those whose data has all moved away. Evicting them copies nothing. */
NvU32 uvmctl_pmm_unused_chunks(uvm_pmm_gpu_t *pmm)
{
    return uvmctl_count_chunks(pmm, uvmctl_unused_chunks(pmm));
}

/*
 * Unlike the stock picker, passes over chunks that are free already. The evicted chunk goes on
 * PMM's own free list: its tracker orders the next use after the copy, and RM need not scrub it.
 */
NV_STATUS uvmctl_pmm_evict_one(uvm_pmm_gpu_t *pmm)
{
    NV_STATUS status = NV_ERR_NO_MEMORY;
    uvm_gpu_chunk_t *chunk;

    if (!uvm_global_oversubscription)
        return status;

    uvm_mutex_lock(&pmm->lock);
    uvm_spin_lock(&pmm->list_lock);
    uvmctl_hook_victim(pmm);
    chunk = list_first_chunk(uvmctl_unused_chunks(pmm)) ?: uvmctl_first_discarded(pmm);
    if (!chunk)
        chunk = list_first_chunk(uvmctl_used_chunks(pmm));
    if (chunk)
        chunk_start_eviction(pmm, chunk);
    uvm_spin_unlock(&pmm->list_lock);

    if (chunk)
        status = evict_root_chunk(pmm, root_chunk_from_chunk(pmm, chunk), PMM_CONTEXT_DEFAULT);
    if (status == NV_OK) {
        uvm_spin_lock(&pmm->list_lock);
        chunk_free_locked(pmm, chunk);
        uvm_spin_unlock(&pmm->list_lock);
    }
    uvm_mutex_unlock(&pmm->lock);
    return status;
}
