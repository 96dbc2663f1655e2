// SPDX-License-Identifier: MIT
/*
 * Each block has one timer on the GPU's clock. It ends either a pin (a remote mapping that a
 * policy asked for) or the time for which an absent block is expected back.
 */
#include "uvm_perf_thrashing.h"

#include "state.h"

#define RETRY_JIFFIES (HZ / 10)
#define DRAIN_WAIT_JIFFIES (10 * HZ)

static DECLARE_WAIT_QUEUE_HEAD(drained);

/* One further off than any term means that the GPU's clock was set back. */
static u64 time_left(const struct uvmctl_gpu *gpu, const struct timerqueue_node *timer)
{
    u64 left = timer->expires - gpu->view.now_ns;

    return gpu->draining || left > 2 * UVMCTL_MAX_TERM_NS ? 0 : left;
}

/* Arms the worker for the first timer. */
void uvmctl_timers_poke(struct uvmctl_gpu *gpu)
{
    struct timerqueue_node *first = timerqueue_getnext(&gpu->timers);
    u64 left = first ? time_left(gpu, first) : 0;

    if (gpu->uvm_gpu && (first || gpu->draining))
        mod_delayed_work(uvmctl_workqueue, &gpu->timer_work, left ? nsecs_to_jiffies(left) + 1 : 0);
}

void uvmctl_timer_cancel(struct uvmctl_block *block)
{
    if (!timerqueue_node_queued(&block->timer))
        return;
    timerqueue_del(&block->region->gpu->timers, &block->timer);
    block->region->gpu->view.expected_blocks -= !block->pinned;
    block->pinned = false;
}

static void start_timer(struct uvmctl_block *block, bool pinned, u64 term_ns)
{
    struct uvmctl_gpu *gpu = block->region->gpu;

    uvmctl_timer_cancel(block);
    block->pinned = pinned;
    gpu->view.expected_blocks += !pinned;
    block->timer.expires = gpu->view.now_ns + min_t(u64, term_ns, UVMCTL_MAX_TERM_NS);
    if (timerqueue_add(&gpu->timers, &block->timer))
        uvmctl_timers_poke(gpu);
}

/* Also shortens or lengthens a pin that exists. */
void uvmctl_pin(struct uvmctl_block *block, u64 term_ns)
{
    if (!block->pinned)
        uvmctl_count_block(block, remote_pins);
    start_timer(block, true, term_ns);
}

/* Asks the policy whether an absent block is coming back. */
void uvmctl_expect(struct uvmctl_block *block)
{
    struct uvmctl_setting setting;
    u64 term_ns = 0;

    uvmctl_rules_resolve(block->region->process, block->region->gpu, &setting);
    if (setting.policy->expect_ns)
        term_ns =
            setting.policy->expect_ns(setting.values, &block->region->gpu->view, &block->view);
    if (term_ns)
        start_timer(block, false, max_t(u64, term_ns, NSEC_PER_MSEC));
}

struct release {
    struct uvmctl_gpu *gpu;
    uvm_gpu_t *uvm_gpu;
    struct uvmctl_process *process; /* referenced, if there are mappings to undo */
    u64 start, bytes;
};

/* Under the GPU's lock. May free the block. */
static void expire(struct uvmctl_block *block, struct release *release)
{
    bool pinned = block->pinned;

    uvmctl_timer_cancel(block);
    if (pinned) {
        release->process = block->region->process;
        release->start = uvmctl_block_start(block);
        release->bytes = uvmctl_block_bytes(block);
        kref_get(&block->region->process->kref);
        uvmctl_count_block(block, remote_releases);
        uvmctl_trace_action(block, UVMCTL_ACTION_RELEASE, 0);
    }
    if (block->view.place == UVMCTL_REMOTE) {
        uvmctl_block_move(block, UVMCTL_RELEASED);
        block->view.left_ns = block->region->gpu->view.now_ns;
    }
    if (block->orphaned)
        uvmctl_block_free(block);
    else if (block->view.place != UVMCTL_RESIDENT)
        uvmctl_expect(block);
}

/* Under the GPU's lock. Does one piece of work, and returns false if there was none. */
static bool expire_next(struct uvmctl_gpu *gpu, struct release *release)
{
    struct timerqueue_node *first = timerqueue_getnext(&gpu->timers);

    if (first && !time_left(gpu, first)) {
        expire(container_of(first, struct uvmctl_block, timer), release);
        return true;
    }
    if (gpu->draining) {
        if (uvmctl_errand_drop_any(gpu) || uvmctl_unrank_any(gpu))
            return true;
        gpu->notes = (struct uvmctl_gpu_notes){0};
        WRITE_ONCE(gpu->draining, false);
        wake_up_all(&drained);
    }
    uvmctl_timers_poke(gpu);
    return false;
}

/* Mappings that the application or the thrashing detector asked for stay. */
static NV_STATUS unmap_host_pages(uvm_va_block_t *va_block, uvm_va_block_retry_t *retry,
                                  void *argument)
{
    const struct release *release = argument;
    uvm_va_block_context_t *context = release->gpu->timer_context;
    const uvm_page_mask_t *thrashing = uvm_perf_thrashing_get_thrashing_pages(va_block);
    uvm_page_mask_t *pages = &context->caller_page_mask;
    uvm_gpu_id_t id = release->uvm_gpu->id;

    if (!uvm_processor_mask_test(&va_block->mapped, id) ||
        uvm_processor_mask_test(&uvmctl_hints(va_block)->accessed_by, id))
        return NV_OK;

    uvm_va_block_context_init(context, NULL);
    uvm_page_mask_andnot(pages, uvmctl_resident_pages(va_block, UVM_ID_CPU),
                         uvmctl_resident_pages(va_block, id));
    if (thrashing)
        uvm_page_mask_andnot(pages, pages, thrashing);
    return uvm_va_block_unmap(va_block, context, id, uvm_va_block_region_from_block(va_block),
                              pages, &va_block->tracker);
}

static bool step(struct uvmctl_gpu *gpu, uvm_gpu_t *uvm_gpu, void *unused)
{
    struct release release = {.gpu = gpu, .uvm_gpu = uvm_gpu};
    u64 now_ns = uvmctl_gpu_time(uvm_gpu);
    bool worked;

    spin_lock(&gpu->lock);
    gpu->view.now_ns = now_ns;
    worked = expire_next(gpu, &release);
    spin_unlock(&gpu->lock);

    if (release.process) {
        uvmctl_fall_back("undoing a remote mapping",
                         uvmctl_process_visit(release.process, uvm_gpu, release.start,
                                              release.bytes, unmap_host_pages, &release));
        uvmctl_process_put(release.process);
    }
    return worked;
}

void uvmctl_timer_work(struct work_struct *work)
{
    struct uvmctl_gpu *gpu = container_of(work, struct uvmctl_gpu, timer_work.work);

    if (uvmctl_gpu_work(gpu, step, NULL))
        return;
    spin_lock(&gpu->lock);
    if (gpu->uvm_gpu)
        queue_delayed_work(uvmctl_workqueue, &gpu->timer_work, RETRY_JIFFIES);
    spin_unlock(&gpu->lock);
}

/* For a GPU that is being removed, once its workers have stopped. */
void uvmctl_timers_discard(struct uvmctl_gpu *gpu)
{
    bool worked;

    do {
        struct release release = {0};

        spin_lock(&gpu->lock);
        WRITE_ONCE(gpu->draining, true);
        worked = expire_next(gpu, &release);
        spin_unlock(&gpu->lock);
        if (release.process)
            uvmctl_process_put(release.process);
        cond_resched();
    } while (worked);
}

/* After a change of rules: ends every pin, and forgets every expectation and rank. */
void uvmctl_drain_start(void)
{
    u32 index;

    for (index = 0; index < UVMCTL_MAX_GPUS; index++) {
        struct uvmctl_gpu *gpu = uvmctl_gpu_at(index);

        if (!gpu)
            continue;
        spin_lock(&gpu->lock);
        if (gpu->uvm_gpu) {
            WRITE_ONCE(gpu->draining, true);
            WRITE_ONCE(gpu->generation, gpu->generation + 1);
            gpu->reserve_blocks = 0;
            uvmctl_timers_poke(gpu);
        }
        spin_unlock(&gpu->lock);
    }
}

static bool all_drained(void)
{
    u32 index;

    for (index = 0; index < UVMCTL_MAX_GPUS; index++) {
        struct uvmctl_gpu *gpu = uvmctl_gpu_at(index);

        if (gpu && READ_ONCE(gpu->draining))
            return false;
    }
    return true;
}

/* Bounded, since the caller holds off a suspend. The drain goes on either way. */
void uvmctl_drain_wait(void)
{
    wait_event_killable_timeout(drained, all_drained(), DRAIN_WAIT_JIFFIES);
}
