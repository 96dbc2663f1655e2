// SPDX-License-Identifier: MIT
/* Shows a planning policy each block of a batch, and starts what it asks for. */
#include "state.h"

/* Distinct uTLBs among the faults on one page. */
static u32 crowd_of(const uvm_fault_buffer_entry_t *fault)
{
    DECLARE_BITMAP(utlbs, U8_MAX + 1) = {0};
    const uvm_fault_buffer_entry_t *merged;

    if (fault->num_instances == 1)
        return 1;
    __set_bit((u8)fault->fault_source.utlb_id, utlbs);
    list_for_each_entry(merged, &fault->merged_instances_list, merged_instances_list)
        __set_bit((u8)merged->fault_source.utlb_id, utlbs);
    return bitmap_weight(utlbs, U8_MAX + 1);
}

/* Without the block's lock, so only a guide. Whoever acts on the plan checks again under it. */
static struct uvmctl_sighting look_at(uvm_va_block_t *va_block, uvm_gpu_t *uvm_gpu)
{
    return (struct uvmctl_sighting){
        .pages = uvm_va_block_num_cpu_pages(va_block),
        .on_gpu = uvm_processor_mask_test(&va_block->resident, uvm_gpu->id),
        .is_new = uvm_processor_mask_empty(&va_block->resident),
        .may_stay = !uvm_processor_mask_get_gpu_count(&va_block->resident) &&
                    uvm_page_mask_region_full(uvmctl_resident_pages(va_block, UVM_ID_CPU),
                                              uvm_va_block_region_from_block(va_block)),
    };
}

/* Under the GPU's lock. */
static void add_faults(struct uvmctl_sighting *seen, const struct uvmctl_block *block,
                       uvm_va_block_t *va_block, uvm_fault_buffer_entry_t **faults, u32 count)
{
    u32 i;

    for (i = 0; i < count; i++) {
        u32 page = uvm_va_block_cpu_page_index(va_block, faults[i]->fault_address);
        bool hits_probe = block->probed && (seen->on_gpu || page == block->view.probe_page);
        u32 crowd = crowd_of(faults[i]);

        if (hits_probe || (!seen->hit_probe && crowd >= seen->crowd)) {
            seen->page = page;
            seen->utlb = faults[i]->fault_source.utlb_id;
        }
        seen->hit_probe |= hits_probe;
        seen->crowd = max_t(u32, seen->crowd, crowd);
        seen->reads |= faults[i]->fault_access_type <= UVM_FAULT_ACCESS_TYPE_READ;
        seen->may_stay &= faults[i]->fault_access_type < UVM_FAULT_ACCESS_TYPE_ATOMIC_WEAK;
    }
}

/* The address of the block above or below, or zero at the end of the allocation. */
static u64 neighbour_of(uvm_va_block_t *va_block, int direction)
{
    u64 address = direction > 0 ? va_block->end + 1 : va_block->start - 1;

    return address >= uvmctl_range_start(va_block) && address <= uvmctl_range_end(va_block)
               ? address
               : 0;
}

/* Only this bottom half writes notes, so it needs no lock to read them. */
static struct uvmctl_block_notes notes_beside(uvm_va_block_t *va_block, struct uvmctl_gpu *gpu,
                                              int direction)
{
    u64 address = neighbour_of(va_block, direction);
    struct uvmctl_block *block = NULL;

    if (address &&
        uvm_va_block_find(uvm_va_block_get_va_space(va_block), address, &va_block) == NV_OK)
        block = uvmctl_block_find(va_block, gpu);
    if (block && (block->view.coming || block->view.place == UVMCTL_RESIDENT))
        return block->notes;
    return (struct uvmctl_block_notes){0};
}

/* Under the GPU's lock. */
static struct uvmctl_plan ask_and_start(struct uvmctl_block *block, struct uvmctl_scene *scene)
{
    struct uvmctl_gpu *gpu = block->region->gpu;
    const struct uvmctl_setting *setting = &gpu->batch.setting;
    const struct uvmctl_sighting *seen = &scene->sighting;
    struct uvmctl_plan plan = {0};

    if (!uvmctl_setting_is_current(gpu, gpu->batch.generation))
        return plan;
    gpu->view.idlest_since_ns = uvmctl_idlest_since(gpu);
    scene->gpu = &gpu->view;
    scene->block = &block->view;
    scene->gpu_notes = &gpu->notes;
    scene->region = &block->region->notes;
    scene->notes = &block->notes;
    plan = setting->policy->plan(setting->values, scene);
    if (seen->ahead && plan.step != UVMCTL_FETCH)
        return plan;

    block->view.step = plan.step;
    block->view.probe_page = plan.probe_page % seen->pages;
    block->probed = plan.step == UVMCTL_MAP;
    if (plan.step == UVMCTL_MAP && seen->hit_probe) {
        uvmctl_errand_add(block, UVMCTL_ERRAND_PROBE, 0);
    } else if (plan.step == UVMCTL_FETCH && !seen->on_gpu && !block->view.coming) {
        if (plan.displace)
            uvmctl_condemn_idlest(gpu);
        gpu->view.free_blocks -= gpu->view.free_blocks > 0;
        uvmctl_errand_add(block, UVMCTL_ERRAND_FETCH, 0);
    }
    uvmctl_watch(gpu, plan.watch);
    return plan;
}

static void run_ahead(struct uvmctl_block *block, uvm_va_block_t *va_block, int blocks)
{
    uvm_va_space_t *va_space = uvm_va_block_get_va_space(va_block);
    struct uvmctl_gpu *gpu = block->region->gpu;
    u32 left = min(abs(blocks), UVMCTL_MAX_AHEAD);
    bool going = true;
    u64 address;

    for (; going && left && (address = neighbour_of(va_block, blocks)); left--) {
        struct uvmctl_scene scene = {0};
        struct uvmctl_sighting *seen = &scene.sighting;

        *(blocks > 0 ? &scene.below : &scene.above) = block->notes;
        if (uvm_va_block_find_create_managed(va_space, address, &va_block) != NV_OK ||
            !(block = uvmctl_block_attach(va_block, gpu)))
            return;
        *seen = look_at(va_block, gpu->uvm_gpu);
        seen->ahead = true;

        spin_lock(&gpu->lock);
        uvmctl_block_locate(block, va_block);
        if (!seen->on_gpu && !block->view.coming)
            going = (seen->may_stay || seen->is_new) && ask_and_start(block, &scene).step;
        spin_unlock(&gpu->lock);
    }
}

/* From the bottom half, under the VA space's lock. */
void uvmctl_plan(struct uvmctl_block *block, uvm_va_block_t *va_block,
                 uvm_fault_buffer_entry_t **faults, u32 count)
{
    struct uvmctl_gpu *gpu = block->region->gpu;
    struct uvmctl_scene scene = {.sighting = look_at(va_block, gpu->uvm_gpu)};
    struct uvmctl_plan plan;

    if (uvmctl_is_off_limits(va_block, gpu->uvm_gpu))
        return;
    scene.below = notes_beside(va_block, gpu, -1);
    scene.above = notes_beside(va_block, gpu, 1);

    spin_lock(&gpu->lock);
    add_faults(&scene.sighting, block, va_block, faults, count);
    plan = ask_and_start(block, &scene);
    spin_unlock(&gpu->lock);
    run_ahead(block, va_block, plan.ahead);
}
