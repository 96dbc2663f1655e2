// SPDX-License-Identifier: MIT
/* Per-block state: a chain, one link per GPU, that hangs from the driver's perf-module slot. */
#include "state.h"

static void **slot(uvm_va_block_t *va_block)
{
    return &va_block->perf_modules_data[UVM_PERF_MODULE_TYPE_UVMCTL].data;
}

/* The VA space's lock or the block's keeps the chain from being freed. */
struct uvmctl_block *uvmctl_block_first(uvm_va_block_t *va_block)
{
    return smp_load_acquire(slot(va_block));
}

struct uvmctl_block *uvmctl_block_find(uvm_va_block_t *va_block, struct uvmctl_gpu *gpu)
{
    struct uvmctl_block *block = uvmctl_block_first(va_block);

    while (block && block->gpu != gpu)
        block = block->next;
    return block;
}

/* From the GPU's bottom half. Returns NULL when out of memory, which leaves the block stock. */
struct uvmctl_block *uvmctl_block_attach(uvm_va_block_t *va_block, struct uvmctl_gpu *gpu)
{
    struct uvmctl_block *block = uvmctl_block_find(va_block, gpu);

    if (block)
        return block;
    block = kzalloc(sizeof(*block), NV_UVM_GFP_FLAGS | __GFP_NOWARN);
    if (!block)
        return NULL;

    block->gpu = gpu;
    block->process = uvmctl_process_of(uvm_va_block_get_va_space(va_block));
    kref_get(&block->process->kref);
    block->root = U32_MAX;
    block->view.return_ns = UVMCTL_NEVER;
    timerqueue_init(&block->timer);
    INIT_LIST_HEAD(&block->in_batch);
    INIT_LIST_HEAD(&block->to_populate);

    spin_lock(&gpu->lock);
    gpu->block_count++;
    spin_unlock(&gpu->lock);

    /* Another GPU's bottom half may be attaching too. */
    do {
        block->next = uvmctl_block_first(va_block);
    } while (cmpxchg(slot(va_block), block->next, block) != block->next);
    return block;
}

void uvmctl_block_free(struct uvmctl_block *block)
{
    uvmctl_process_put(block->process);
    kfree(block);
}

/* Under the GPU's lock, like the next. */
void uvmctl_block_move(struct uvmctl_block *block, enum uvmctl_place place)
{
    struct uvmctl_gpu_view *view = &block->gpu->view;

    view->resident_blocks += (place == UVMCTL_RESIDENT) - (block->view.place == UVMCTL_RESIDENT);
    view->remote_blocks += (place == UVMCTL_REMOTE) - (block->view.place == UVMCTL_REMOTE);
    block->view.place = place;
}

void uvmctl_block_set_sharing(struct uvmctl_block *block, u8 sharing)
{
    struct uvmctl_gpu *gpu = block->gpu;

    gpu->sharing_sum += sharing - block->view.sharing;
    gpu->view.mean_sharing_percent = gpu->sharing_sum * 100 / gpu->block_count;
    block->view.sharing = sharing;
}

static void detach(struct uvmctl_block *block, uvm_va_block_t *va_block)
{
    struct uvmctl_gpu *gpu = block->gpu;
    bool orphaned;

    spin_lock(&gpu->lock);
    list_del(&block->in_batch);
    list_del(&block->to_populate);
    uvmctl_unrank(block);
    uvmctl_block_move(block, UVMCTL_ON_HOST);
    uvmctl_block_set_sharing(block, 0);
    gpu->block_count--;

    /* If it was split while pinned, the other part still has our mappings. */
    orphaned = block->orphaned = block->pinned && block->bytes != uvm_va_block_size(va_block);
    if (orphaned) {
        uvmctl_pin(block, 0);
    } else {
        if (block->pinned)
            uvmctl_count(block->process, remote_releases, 1);
        uvmctl_timer_cancel(block);
    }
    spin_unlock(&gpu->lock);

    if (!orphaned)
        uvmctl_block_free(block);
}

void uvmctl_block_detach_all(uvm_va_block_t *va_block)
{
    struct uvmctl_block *block, *next;

    for (block = xchg(slot(va_block), NULL); block; block = next) {
        next = block->next;
        detach(block, va_block);
    }
}
