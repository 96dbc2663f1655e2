// SPDX-License-Identifier: MIT
/*
 * The first stage of the pipeline. Unmapping a block from the CPU is the slowest part of
 * preparing its migration, so a worker does that while the bottom half copies earlier blocks.
 * A wrong guess costs the CPU one fault.
 */
#include "state.h"

struct request {
    struct uvmctl_gpu *gpu;
    uvm_gpu_t *uvm_gpu;
    struct uvmctl_process *process;
    u32 slices;
};

static NV_STATUS unmap_from_cpu(uvm_va_block_t *va_block, void *argument)
{
    const struct request *request = argument;
    uvm_va_block_context_t *context = request->gpu->populate_context;
    uvm_page_mask_t *pages = &context->caller_page_mask;
    uvm_page_index_t page;

    if (!uvm_processor_mask_test(&va_block->mapped, UVM_ID_CPU) ||
        !uvmctl_may_override(va_block, request->uvm_gpu))
        return NV_OK;

    uvm_va_block_context_init(context, NULL);
    uvm_page_mask_zero(pages);
    for (page = 0; page < uvm_va_block_num_cpu_pages(va_block); page++) {
        u64 address = uvm_va_block_cpu_page_address(va_block, page);

        if (request->slices & BIT(address % UVM_VA_BLOCK_SIZE / UVMCTL_SLICE_BYTES))
            uvm_page_mask_set(pages, page);
    }
    uvmctl_count(request->process, populated_ahead, 1);
    return uvm_va_block_unmap(va_block, context, UVM_ID_CPU,
                              uvm_va_block_region_from_block(va_block), pages, NULL);
}

static bool step(struct uvmctl_gpu *gpu, uvm_gpu_t *uvm_gpu)
{
    struct request request = {.gpu = gpu, .uvm_gpu = uvm_gpu};
    struct uvmctl_block *block;
    u64 start = 0;

    spin_lock(&gpu->lock);
    block = list_first_entry_or_null(&gpu->to_populate, struct uvmctl_block, to_populate);
    if (block) {
        list_del_init(&block->to_populate);
        start = block->start;
        request.slices = block->populate_slices;
        request.process = block->process;
        kref_get(&block->process->kref);
    }
    spin_unlock(&gpu->lock);
    if (!block)
        return false;

    uvmctl_fall_back("populating ahead", uvmctl_process_visit(request.process, uvm_gpu, start,
                                                              PAGE_SIZE, unmap_from_cpu, &request));
    uvmctl_process_put(request.process);
    return true;
}

void uvmctl_populate_work(struct work_struct *work)
{
    uvmctl_gpu_work(container_of(work, struct uvmctl_gpu, populate_work), step);
}
