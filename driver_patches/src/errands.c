// SPDX-License-Identifier: MIT
/*
 * Work on blocks that runs beside the bottom half. Unmapping a block from the CPU is the slowest
 * part of moving it, so several workers share one queue. A block has one errand at a time, and
 * only a fault adds any: they stop when the faults do.
 */
#include "state.h"

struct request {
    struct uvmctl_gpu *gpu;
    uvm_gpu_t *uvm_gpu;
    uvm_va_block_context_t *context;
    struct uvmctl_process *process;
    u32 generation;
    struct uvmctl_errand errand; /* its block may be gone */
};

/* Under the GPU's lock, like the next three. Returns one with no block if there are none. */
static struct uvmctl_errand take_next(struct uvmctl_gpu *gpu)
{
    struct uvmctl_errand errand = {0};

    while (!errand.block && gpu->errands_taken != gpu->errands_added)
        errand = gpu->errands[gpu->errands_taken++ % UVMCTL_MAX_ERRANDS];
    if (errand.block)
        errand.block->errand_slot = UVMCTL_NO_SLOT;
    return errand;
}

/* Returns false if there was none left. */
bool uvmctl_errand_drop_any(struct uvmctl_gpu *gpu)
{
    struct uvmctl_block *block = take_next(gpu).block;

    if (block)
        uvmctl_errand_cancel(block);
    return block;
}

void uvmctl_errand_cancel(struct uvmctl_block *block)
{
    if (block->errand_slot != UVMCTL_NO_SLOT)
        block->region->gpu->errands[block->errand_slot].block = NULL;
    block->errand_slot = UVMCTL_NO_SLOT;
    block->region->gpu->blocks_promised -= block->view.coming;
    block->view.coming = false;
}

bool uvmctl_errand_add(struct uvmctl_block *block, enum uvmctl_errand_kind kind, u32 slices)
{
    struct uvmctl_gpu *gpu = block->region->gpu;
    u32 i;

    uvmctl_errand_cancel(block);
    if (gpu->errands_added - gpu->errands_taken < UVMCTL_MAX_ERRANDS) {
        block->errand_slot = gpu->errands_added++ % UVMCTL_MAX_ERRANDS;
        gpu->errands[block->errand_slot] = (struct uvmctl_errand){block, slices, kind};
        block->view.coming = kind == UVMCTL_ERRAND_FETCH;
        gpu->blocks_promised += block->view.coming;
    }

    for (i = 0; i < gpu->batch.tuning.workers && i < UVMCTL_MAX_WORKERS; i++) {
        if (!gpu->workers[i].busy) {
            gpu->workers[i].busy = true;
            uvmctl_gpu_queue(gpu, &gpu->workers[i].work);
            break;
        }
    }
    return block->errand_slot != UVMCTL_NO_SLOT;
}

/* A wrong guess costs the CPU one fault. */
static NV_STATUS unmap_from_cpu(uvm_va_block_t *va_block, const struct request *request)
{
    uvm_page_mask_t *pages = &request->context->caller_page_mask;
    uvm_page_index_t page;

    if (!uvm_processor_mask_test(&va_block->mapped, UVM_ID_CPU))
        return NV_OK;
    uvm_page_mask_zero(pages);
    for (page = 0; page < uvm_va_block_num_cpu_pages(va_block); page++) {
        u64 address = uvm_va_block_cpu_page_address(va_block, page);

        if (request->errand.slices & BIT(address % UVM_VA_BLOCK_SIZE / UVMCTL_SLICE_BYTES))
            uvm_page_mask_set(pages, page);
    }
    uvmctl_count(request->process, request->gpu->index, populated_ahead, 1);
    return uvm_va_block_unmap(va_block, request->context, UVM_ID_CPU,
                              uvm_va_block_region_from_block(va_block), pages, NULL);
}

/* A fault maps it. Mapping it now would hold up every replay behind it until the copy is done. */
static NV_STATUS fetch(struct uvmctl_block *block, uvm_va_block_t *va_block,
                       uvm_va_block_retry_t *retry, const struct request *request)
{
    uvm_va_block_region_t region = uvm_va_block_region_from_block(va_block);
    uvm_gpu_id_t id = request->uvm_gpu->id;
    NV_STATUS status;

    /* The bottom half got here first, or another GPU has the data. */
    if (uvm_processor_mask_get_gpu_count(&va_block->resident))
        return NV_OK;
    status = uvm_va_block_make_resident(va_block, retry, request->context, id, region, NULL, NULL,
                                        UVM_MAKE_RESIDENT_CAUSE_PREFETCH);
    if (status == NV_OK)
        uvmctl_record_arrival(block, va_block, request->uvm_gpu, va_block->start,
                              request->generation);
    return status;
}

/* The next access faults, and stock code maps it again. So there is nothing to undo. */
static NV_STATUS set_probe(struct uvmctl_block *block, uvm_va_block_t *va_block,
                           const struct request *request)
{
    u32 page = READ_ONCE(block->view.probe_page) % uvm_va_block_num_cpu_pages(va_block);
    bool watches = request->errand.kind == UVMCTL_ERRAND_WATCH;
    NV_STATUS status = uvm_va_block_unmap(va_block, request->context, request->uvm_gpu->id,
                                          watches ? uvm_va_block_region_from_block(va_block)
                                                  : uvm_va_block_region_for_page(page),
                                          NULL, &va_block->tracker);

    if (status == NV_OK && watches)
        uvmctl_watch_begins(block, uvmctl_gpu_time(request->uvm_gpu));
    return status;
}

static NV_STATUS run(uvm_va_block_t *va_block, uvm_va_block_retry_t *retry, void *argument)
{
    const struct request *request = argument;
    struct uvmctl_block *block = uvmctl_block_find(va_block, request->gpu);

    if (!block || !uvmctl_setting_is_current(request->gpu, request->generation) ||
        !uvmctl_may_override(va_block, request->uvm_gpu))
        return NV_OK;
    uvm_va_block_context_init(request->context, NULL);
    switch (request->errand.kind) {
    case UVMCTL_ERRAND_POPULATE:
        return unmap_from_cpu(va_block, request);
    case UVMCTL_ERRAND_FETCH:
        return fetch(block, va_block, retry, request);
    default:
        return set_probe(block, va_block, request);
    }
}

/* However a fetch ends, its block is no longer coming. */
static NV_STATUS run_and_settle(uvm_va_block_t *va_block, uvm_va_block_retry_t *retry,
                                void *argument)
{
    const struct request *request = argument;
    NV_STATUS status = run(va_block, retry, argument);
    struct uvmctl_block *block = uvmctl_block_find(va_block, request->gpu);

    if (block && status != NV_ERR_MORE_PROCESSING_REQUIRED) {
        spin_lock(&request->gpu->lock);
        if (block->errand_slot == UVMCTL_NO_SLOT)
            uvmctl_errand_cancel(block);
        spin_unlock(&request->gpu->lock);
    }
    return status;
}

static bool step(struct uvmctl_gpu *gpu, uvm_gpu_t *uvm_gpu, void *argument)
{
    struct uvmctl_worker *worker = argument;
    struct request request = {.gpu = gpu, .uvm_gpu = uvm_gpu, .context = worker->context};
    struct uvmctl_block *block;
    u64 start = 0;

    spin_lock(&gpu->lock);
    request.errand = take_next(gpu);
    block = request.errand.block;
    if (block) {
        start = uvmctl_block_start(block);
        request.generation = gpu->generation;
        request.process = block->region->process;
        kref_get(&request.process->kref);
    }
    worker->busy = block;
    spin_unlock(&gpu->lock);
    if (!block)
        return false;

    uvmctl_fall_back("working ahead", uvmctl_process_visit(request.process, uvm_gpu, start,
                                                           PAGE_SIZE, run_and_settle, &request));
    uvmctl_process_put(request.process);
    return true;
}

void uvmctl_errand_work(struct work_struct *work)
{
    struct uvmctl_worker *worker = container_of(work, struct uvmctl_worker, work);

    if (uvmctl_gpu_work(worker->gpu, step, worker))
        return;
    spin_lock(&worker->gpu->lock);
    worker->busy = false;
    spin_unlock(&worker->gpu->lock);
}
