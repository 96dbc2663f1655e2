// SPDX-License-Identifier: MIT
/* Per-GPU state, and what its background work has in common. */
#include "uvm_hal.h"

#include "state.h"

/* Written under the global lock, once each. */
static struct uvmctl_gpu *gpus[UVMCTL_MAX_GPUS];

struct uvmctl_gpu *uvmctl_gpu_at(u32 index)
{
    return smp_load_acquire(&gpus[index]);
}

/* NULL for a GPU that uvmctl leaves alone. The caller keeps uvm_gpu registered. */
struct uvmctl_gpu *uvmctl_gpu_of(uvm_gpu_t *uvm_gpu)
{
    struct uvmctl_gpu *gpu = uvmctl_gpu_at(uvmctl_gpu_index(uvm_gpu));

    return gpu && READ_ONCE(gpu->uvm_gpu) == uvm_gpu ? gpu : NULL;
}

u64 uvmctl_gpu_time(uvm_gpu_t *uvm_gpu)
{
    return uvm_gpu->parent->host_hal->get_time(uvm_gpu);
}

/* Under the GPU's lock, so that nothing is queued once removal has begun. */
void uvmctl_gpu_queue(struct uvmctl_gpu *gpu, struct work_struct *work)
{
    if (gpu->uvm_gpu)
        queue_work(uvmctl_workqueue, work);
}

static bool run_steps(struct uvmctl_gpu *gpu, bool (*step)(struct uvmctl_gpu *, uvm_gpu_t *))
{
    bool more = true;

    while (more) {
        uvm_gpu_t *uvm_gpu = READ_ONCE(gpu->uvm_gpu);

        /* Suspend knows nothing of our queue, so each step holds it off and yields to it. */
        if (!uvm_down_read_trylock(&g_uvm_global.pm.lock))
            return false;
        more = uvm_gpu && step(gpu, uvm_gpu);
        uvm_up_read(&g_uvm_global.pm.lock);
        cond_resched();
    }
    return true;
}

/* From a worker: repeats `step` until it returns false. Returns false if a suspend cut it short. */
bool uvmctl_gpu_work(struct uvmctl_gpu *gpu, bool (*step)(struct uvmctl_gpu *, uvm_gpu_t *))
{
    UVM_ENTRY_RET(run_steps(gpu, step));
}

static struct uvmctl_gpu *create(u32 index)
{
    struct uvmctl_gpu *gpu = kzalloc(sizeof(*gpu), NV_UVM_GFP_FLAGS);

    if (!gpu)
        return NULL;
    spin_lock_init(&gpu->lock);
    gpu->index = index;
    timerqueue_init_head(&gpu->timers);
    timerqueue_init_head(&gpu->ranked);
    INIT_LIST_HEAD(&gpu->to_populate);
    INIT_LIST_HEAD(&gpu->in_batch);
    INIT_DELAYED_WORK(&gpu->timer_work, uvmctl_timer_work);
    INIT_WORK(&gpu->evict_work, uvmctl_evict_work);
    INIT_WORK(&gpu->populate_work, uvmctl_populate_work);
    smp_store_release(&gpus[index], gpu);
    return gpu;
}

static void free_tables(struct uvmctl_gpu *gpu)
{
    struct uvmctl_rank *ranks = gpu->ranks;

    spin_lock(&gpu->lock);
    gpu->ranks = NULL;
    gpu->utlb_count = 0;
    spin_unlock(&gpu->lock);

    uvm_kvfree(ranks);
    uvm_kvfree(gpu->utlbs);
    uvm_va_block_context_free(gpu->timer_context);
    uvm_va_block_context_free(gpu->populate_context);
}

void uvmctl_hook_add_gpu(uvm_gpu_t *uvm_gpu)
{
    u32 index = uvmctl_gpu_index(uvm_gpu), i;
    u32 utlb_count = uvmctl_replayable(uvm_gpu->parent)->utlb_count;
    struct uvmctl_rank *ranks;
    struct uvmctl_gpu *gpu;

    if (!uvmctl_workqueue || !uvm_gpu->parent->replayable_faults_supported ||
        !uvm_gpu->mem_info.size)
        return;
    gpu = gpus[index] ?: create(index);
    if (!gpu)
        return;

    ranks = uvm_kvmalloc_zero(uvm_gpu->pmm.root_chunks.count * sizeof(*ranks));
    gpu->utlbs = uvm_kvmalloc_zero(utlb_count * sizeof(*gpu->utlbs));
    gpu->timer_context = uvm_va_block_context_alloc(NULL);
    gpu->populate_context = uvm_va_block_context_alloc(NULL);
    if (!ranks || !gpu->utlbs || !gpu->timer_context || !gpu->populate_context) {
        pr_warn("uvmctl: out of memory; GPU %s stays stock\n", uvm_gpu_name(uvm_gpu));
        uvm_kvfree(ranks);
        free_tables(gpu);
        return;
    }
    for (i = 0; i < utlb_count; i++)
        gpu->utlbs[i].stalled_since_ns = UVMCTL_NEVER;
    for (i = 0; i < uvm_gpu->pmm.root_chunks.count; i++)
        timerqueue_init(&ranks[i].node);

    spin_lock(&gpu->lock);
    gpu->ranks = ranks;
    gpu->utlb_count = utlb_count;
    gpu->uuid = uvm_gpu->parent->uuid;
    gpu->fault_service = &uvmctl_replayable(uvm_gpu->parent)->block_service_context;
    gpu->batch_end_ns = 0;
    WRITE_ONCE(gpu->uvm_gpu, uvm_gpu);
    spin_unlock(&gpu->lock);
}

/* No VA space has the GPU any more, so there are no mappings left to undo. */
void uvmctl_hook_remove_gpu(uvm_gpu_t *uvm_gpu)
{
    struct uvmctl_gpu *gpu = uvmctl_gpu_of(uvm_gpu);

    if (!gpu)
        return;
    spin_lock(&gpu->lock);
    WRITE_ONCE(gpu->uvm_gpu, NULL);
    uvmctl_stalls_close(gpu, 0);
    spin_unlock(&gpu->lock);

    cancel_delayed_work_sync(&gpu->timer_work);
    cancel_work_sync(&gpu->evict_work);
    cancel_work_sync(&gpu->populate_work);
    uvmctl_timers_discard(gpu);
    free_tables(gpu);
}

void uvmctl_gpus_exit(void)
{
    u32 index;

    for (index = 0; index < UVMCTL_MAX_GPUS; index++)
        kfree(gpus[index]);
}
