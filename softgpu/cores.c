// SPDX-License-Identifier: MIT
/*
 * Schedules launches on the SMs, in rounds of one step per ready warp.
 *
 * The cores stand still from an interrupt until the driver's replay. Warps that were not stalled
 * then make up the time that the service took. So the faults that the driver sees depend on its
 * page tables and the seed, and not on the speed of the emulator.
 */
#include "cores.h"

/* With nothing to run, modelled time passes no faster than real time: the driver has timers. */
#define IDLE_PS (200000 * PS_PER_NS)

static LIST_HEAD(launches);
static bool awaiting_replay;
static u64 interrupt_ps = U64_MAX;
static u64 interrupts;

static void finish(struct launch *launch, int error)
{
    struct sm *sm;

    for (sm = launch->sms; sm < launch->sms + SM_COUNT; sm++) {
        while (sm->warp_count)
            kfree(sm->warps[--sm->warp_count]);
    }
    launch->error = error;
    list_del_init(&launch->link);
    complete(&launch->done);
}

/* Returns the end of the block that starts at `row`, and how many warps it has. */
static const struct softgpu_row *measure_cta(const struct softgpu_row *row,
                                             const struct softgpu_row *end, u32 *warps)
{
    u32 cta = row->cta, present = 0;

    for (; row < end && row->cta == cta; row++)
        present |= BIT(row->thread / WARP_LANES);
    *warps = hweight32(present);
    return row;
}

static void start_cta(struct launch *launch, struct sm *sm, u32 slot)
{
    const struct softgpu_row *row, *end = launch->next_cta_end;
    struct warp *warp = NULL;

    for (row = launch->next_row; row < end; row++) {
        u32 index = row->thread % WARP_LANES;

        if (!warp || row->thread / WARP_LANES != row[-1].thread / WARP_LANES) {
            warp = kzalloc(sizeof(*warp), GFP_KERNEL | __GFP_NOFAIL);
            warp->cta_slot = slot;
            sm->warps[sm->warp_count++] = warp;
        }
        if (!warp->lanes[index].row)
            warp->lanes[index].row = row;
        warp->lanes[index].end = row + 1;
        warp->waiting = warp->live |= BIT(index);
    }
    sm->ctas[slot].slots = sm->ctas[slot].running = launch->next_cta_warps;
    sm->warp_slots_used += launch->next_cta_warps;
    launch->warp_count += launch->next_cta_warps;

    launch->next_row = end;
    if (end < launch->end_row)
        launch->next_cta_end = measure_cta(end, launch->end_row, &launch->next_cta_warps);
}

static bool try_start_cta(struct launch *launch, struct sm *sm)
{
    u32 slot;

    if (launch->next_row == launch->end_row ||
        sm->warp_slots_used + launch->next_cta_warps > WARPS_PER_SM)
        return false;
    for (slot = 0; slot < CTAS_PER_SM; slot++) {
        if (!sm->ctas[slot].running) {
            start_cta(launch, sm, slot);
            return true;
        }
    }
    return false;
}

/* Deals blocks out in order, one to each SM that has room, until none has. */
static void start_ctas(struct launch *launch)
{
    bool started;
    u32 i;

    do {
        for (started = false, i = 0; i < SM_COUNT; i++)
            started |= try_start_cta(launch, &launch->sms[i]);
    } while (started);
}

static void retire_warps(struct launch *launch, struct sm *sm)
{
    u32 i, kept = 0;

    for (i = 0; i < sm->warp_count; i++) {
        struct warp *warp = sm->warps[i];

        if (warp->live || warp->ready_ps > launch->time_ps) {
            sm->warps[kept++] = warp;
            continue;
        }
        if (!--sm->ctas[warp->cta_slot].running)
            sm->warp_slots_used -= sm->ctas[warp->cta_slot].slots;
        launch->warp_count--;
        kfree(warp);
    }
    sm->warp_count = kept;
}

/* Returns the earliest time at which this SM can work again, short of a replay. */
static u64 run_sm(struct launch *launch, struct sm *sm, u32 first)
{
    u64 next_ps = U64_MAX;
    bool ended = false;
    u32 i;

    if (sm->ready_ps > launch->time_ps)
        return sm->ready_ps;

    for (i = 0; i < sm->warp_count && sm->fault_count < FAULTS_PER_UTLB; i++) {
        struct warp *warp = sm->warps[(first + i) % sm->warp_count];

        if (warp->stalled)
            continue;
        if (warp->live && warp->ready_ps <= launch->time_ps && !launch->error)
            softgpu_warp_step(launch, sm, warp);
        ended |= !warp->live;
        if (!warp->stalled)
            next_ps = min(next_ps, warp->ready_ps);
    }
    if (ended)
        retire_warps(launch, sm);
    return next_ps;
}

/* Returns whether the launch did more than wait. */
static bool run_round(struct launch *launch)
{
    u32 first = prandom_u32_state(&launch->random) >> 1;
    u64 next_ps = U64_MAX, bytes;
    u32 i;

    start_ctas(launch);
    launch->local_bytes = launch->remote_bytes = 0;
    for (i = 0; i < SM_COUNT; i++)
        next_ps = min(next_ps, run_sm(launch, &launch->sms[i], first));
    softgpu.counters.remote_bytes += launch->remote_bytes;

    if (launch->fault_count && interrupt_ps == U64_MAX)
        interrupt_ps = max(launch->time_ps, softgpu.now_ps) + INTERRUPT_PS;

    bytes = launch->local_bytes + launch->remote_bytes;
    if (bytes || next_ps <= launch->time_ps) {
        launch->time_ps += max3(STEP_PS, launch->local_bytes * PS_PER_NS / VRAM_BYTES_PER_NS,
                                launch->remote_bytes * LINK_PS_PER_BYTE);
        return true;
    }
    launch->time_ps = min3(next_ps, interrupt_ps, max(launch->time_ps, softgpu.now_ps) + IDLE_PS);
    return interrupt_ps != U64_MAX || launch->time_ps <= softgpu.now_ps;
}

/* The uTLBs take turns, so that a batch of the first few faults hears from all of them. */
static void raise_interrupt(void)
{
    u32 turn, i, first = (softgpu.seed + interrupts++) * 37 % SM_COUNT;
    struct launch *launch;
    bool raised = false;

    for (turn = 0; turn < FAULTS_PER_UTLB; turn++) {
        for (i = 0; i < SM_COUNT; i++) {
            u32 index = (first + i) % SM_COUNT;

            list_for_each_entry(launch, &launches, link) {
                struct sm *sm = &launch->sms[index];

                if (turn >= sm->fault_count)
                    continue;
                softgpu_fault_write(launch->space->instance, index, &sm->faults[turn]);
                launch->client->faults_raised++;
                raised = true;
            }
        }
    }
    softgpu_faults_publish();
    softgpu_advance_clock(BATCH_PS);
    interrupt_ps = U64_MAX;
    awaiting_replay = raised;
}

bool softgpu_cores_step(void)
{
    struct launch *launch, *behind = NULL;
    bool worked;

    list_for_each_entry(launch, &launches, link) {
        if (!behind || launch->time_ps < behind->time_ps)
            behind = launch;
    }
    if (!behind || awaiting_replay)
        return false;

    if (behind->time_ps > softgpu.now_ps)
        softgpu_advance_clock(behind->time_ps - softgpu.now_ps);
    if (behind->time_ps >= interrupt_ps) {
        raise_interrupt();
        return true;
    }
    worked = run_round(behind);
    if (behind->error || (!behind->warp_count && behind->next_row == behind->end_row))
        finish(behind, behind->error);
    return worked;
}

void softgpu_cores_replay(void)
{
    struct launch *launch;
    struct sm *sm;
    u32 i;

    awaiting_replay = false;
    interrupt_ps = U64_MAX;
    list_for_each_entry(launch, &launches, link) {
        launch->fault_count = 0;
        for (sm = launch->sms; sm < launch->sms + SM_COUNT; sm++) {
            if (sm->fault_count == FAULTS_PER_UTLB)
                sm->ready_ps = softgpu.now_ps;
            sm->fault_count = 0;
            for (i = 0; i < sm->warp_count; i++) {
                if (sm->warps[i]->stalled)
                    sm->warps[i]->ready_ps = softgpu.now_ps;
                sm->warps[i]->stalled = false;
            }
        }
    }
}

/* A cancelled fault ends the whole launch, as it does in CUDA. */
void softgpu_cores_abort(struct softgpu_space *space)
{
    struct launch *launch, *next;

    list_for_each_entry_safe(launch, next, &launches, link) {
        if (launch->space == space)
            finish(launch, -EFAULT);
    }
}

static bool submit(struct launch *launch)
{
    struct softgpu_space *space;

    list_for_each_entry(space, &softgpu.spaces, link) {
        if (space->client == launch->client->id && space->channel_runs) {
            /* Alone on the GPU, a launch behaves the same whatever ran before it. */
            if (list_empty(&launches))
                interrupts = 0;
            launch->space = space;
            launch->time_ps = softgpu.now_ps;
            list_add_tail(&launch->link, &launches);
            return true;
        }
    }
    return false;
}

int softgpu_launch(struct softgpu_client *client, const struct softgpu_row *rows, u32 count)
{
    struct launch *launch = kvzalloc(sizeof(*launch), GFP_KERNEL);
    int error = -ENXIO;

    if (!launch)
        return -ENOMEM;
    launch->client = client;
    launch->next_row = rows;
    launch->end_row = rows + count;
    launch->next_cta_end = measure_cta(rows, launch->end_row, &launch->next_cta_warps);
    init_completion(&launch->done);
    prandom_seed_state(&launch->random, softgpu.seed);

    mutex_lock(&softgpu.lock);
    if (submit(launch)) {
        mutex_unlock(&softgpu.lock);
        wait_for_completion_interruptible(&launch->done);
        mutex_lock(&softgpu.lock);
        if (!list_empty(&launch->link))
            finish(launch, -EINTR);
        error = launch->error;
    }
    mutex_unlock(&softgpu.lock);
    kvfree(launch);
    return error;
}
