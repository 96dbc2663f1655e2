/* SPDX-License-Identifier: MIT */
/* A running launch, shared by the scheduler (cores.c) and the warps (warp.c). */
#ifndef SOFTGPU_CORES_H
#define SOFTGPU_CORES_H

#include "softgpu.h"

#define WARP_LANES 32

/* A thread's place in its rows. */
struct lane {
    const struct softgpu_row *row, *end;
    u64 byte; /* within the touch */
    u32 touch;
};

struct warp {
    u32 live;    /* lanes with rows left */
    u32 waiting; /* lanes that have not yet made this step's access */
    u32 cta_slot;
    bool stalled; /* until the next replay */
    u64 compute_ps;
    u64 ready_ps;
    struct lane lanes[WARP_LANES];
};

struct sm {
    struct warp *warps[WARPS_PER_SM];
    u32 warp_count;
    u32 warp_slots_used; /* a block keeps all its slots until its last warp ends */
    struct {
        u8 slots, running;
    } ctas[CTAS_PER_SM];

    /* The uTLB. Once it is full the SM stops, until the next replay. */
    struct softgpu_fault faults[FAULTS_PER_UTLB];
    u32 fault_count;
    u64 ready_ps;
};

struct launch {
    struct list_head link;
    struct softgpu_client *client;
    struct softgpu_space *space;
    const struct softgpu_row *next_row, *end_row; /* blocks not yet started */
    const struct softgpu_row *next_cta_end;
    u32 next_cta_warps;
    struct completion done;
    int error;
    struct rnd_state random;
    u64 time_ps;
    u32 warp_count;
    u32 fault_count;
    u64 local_bytes, remote_bytes; /* in this round */
    struct sm sms[SM_COUNT];
};

void softgpu_warp_step(struct launch *launch, struct sm *sm, struct warp *warp);

#endif
