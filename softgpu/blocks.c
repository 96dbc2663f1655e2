// SPDX-License-Identifier: MIT
/* Starts a launch's thread blocks in order, each on the next SM that has room. */
#include "cores.h"

void softgpu_warp_ready_at(struct launch *launch, struct warp *warp, u64 ps)
{
    warp->ready.expires = ps - launch->paused_ps;
    timerqueue_add(&launch->ready, &warp->ready);
}

/* A block has as many threads as its highest-numbered one implies, with or without rows. */
static void look_at_next_cta(struct launch *launch)
{
    const struct softgpu_row *row = launch->next_row;

    while (row < launch->end_row && row->cta == launch->next_row->cta)
        row++;
    launch->next_cta_end = row;
    launch->next_cta_slots = row[-1].thread / WARP_LANES + 1;
}

static void start_cta(struct launch *launch, struct sm *sm, struct cta *cta)
{
    const struct softgpu_row *row;
    struct warp *warp = NULL;

    for (row = launch->next_row; row < launch->next_cta_end; row++) {
        u32 index = row->thread % WARP_LANES;

        if (!warp || row->thread / WARP_LANES != row[-1].thread / WARP_LANES) {
            warp = kmalloc(sizeof(*warp), GFP_KERNEL | __GFP_NOFAIL);
            warp->sm = sm;
            warp->cta = cta;
            warp->live = warp->unhindered = 0;
            list_add(&warp->link, &launch->warps);
            timerqueue_init(&warp->ready);
            softgpu_warp_ready_at(launch, warp, softgpu.now_ps);
            cta->running++;
        }
        if (!(warp->live & BIT(index)))
            warp->lanes[index] = (struct lane){.row = row};
        warp->lanes[index].end = row + 1;
        warp->live |= BIT(index);
    }
    cta->slots = launch->next_cta_slots;
    sm->slots_used += cta->slots;
    launch->slots_used += cta->slots;
    launch->next_row = launch->next_cta_end;
    look_at_next_cta(launch);
}

static struct cta *free_cta(const struct launch *launch, struct sm *sm)
{
    struct cta *cta;

    if (sm->slots_used + launch->next_cta_slots > WARPS_PER_SM)
        return NULL;
    for (cta = sm->ctas; cta < sm->ctas + CTAS_PER_SM; cta++) {
        if (!cta->running)
            return cta;
    }
    return NULL;
}

static void start_ctas(struct launch *launch)
{
    u32 refusals = 0;

    while (launch->next_row < launch->end_row && refusals < model.sm_count &&
           (!launch->slots_used ||
            launch->slots_used + launch->next_cta_slots <= model.resident_warps)) {
        struct sm *sm = &launch->sms[launch->next_sm++ % model.sm_count];
        struct cta *cta = free_cta(launch, sm);

        refusals = cta ? 0 : refusals + 1;
        if (cta)
            start_cta(launch, sm, cta);
    }
}

void softgpu_blocks_begin(struct launch *launch, const struct softgpu_row *rows, u32 count)
{
    launch->next_row = rows;
    launch->end_row = rows + count;
    look_at_next_cta(launch);
    start_ctas(launch);
}

void softgpu_warp_retire(struct launch *launch, struct warp *warp)
{
    if (!--warp->cta->running) {
        warp->sm->slots_used -= warp->cta->slots;
        launch->slots_used -= warp->cta->slots;
        start_ctas(launch);
    }
    list_del(&warp->link);
    kfree(warp);
}
