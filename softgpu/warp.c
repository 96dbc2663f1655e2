// SPDX-License-Identifier: MIT
/* One step of one warp: each lane makes one access, and the warp waits for them all. */
#include "cores.h"

#define SECTOR_BYTES 32

/* Shared among the live lanes: 128 B each in a full warp. */
#define STEP_BYTES 4096

static u64 lane_offset(const struct lane *lane)
{
    return lane->row->offset + lane->touch * lane->row->stride + lane->byte;
}

static u64 lane_address(const struct launch *launch, const struct lane *lane)
{
    return launch->client->buffers[lane->row->buffer].address + lane_offset(lane);
}

static u32 lane_bytes(const struct lane *lane, u32 most)
{
    return min3(lane->row->bytes - lane->byte, (u64)most,
                (u64)(PAGE_SIZE - lane_offset(lane) % PAGE_SIZE));
}

/* Returns false once the lane has finished its row. */
static bool advance_in_row(struct lane *lane, u32 bytes)
{
    lane->byte += bytes;
    if (lane->byte < lane->row->bytes)
        return true;
    lane->byte = 0;
    return ++lane->touch < lane->row->count;
}

/* Neighbouring lanes on one page share a fault. Other warps and SMs raise their own. */
static void raise_fault(struct launch *launch, struct sm *sm, struct warp *warp, u64 address,
                        int type, u8 op)
{
    struct softgpu_fault *next = &sm->faults[sm->fault_count];

    address &= PAGE_MASK;
    if (sm->fault_count < FAULTS_PER_UTLB &&
        !(warp->stalled && next[-1].address == address && next[-1].op == op)) {
        *next = (struct softgpu_fault){address, launch->time_ps, type, op};
        sm->fault_count++;
        launch->fault_count++;
    }
    warp->stalled = true;
}

/* A row's later accesses are in flight too, as many as idle lanes leave room for. */
static void fault_ahead(struct launch *launch, struct sm *sm, struct warp *warp, struct lane lane,
                        u32 lanes)
{
    u32 ahead;

    for (ahead = 1; ahead < WARP_LANES / lanes && sm->fault_count < FAULTS_PER_UTLB; ahead++) {
        struct softgpu_span span;
        u64 address;
        int fault;

        if (!advance_in_row(&lane, lane_bytes(&lane, STEP_BYTES / lanes)))
            return;
        address = lane_address(launch, &lane);
        fault = softgpu_core_translate(launch->space, address, lane.row->op, &span);
        if (fault != SOFTGPU_TRANSLATED)
            raise_fault(launch, sm, warp, address, fault, lane.row->op);
    }
}

static void count_sectors(struct launch *launch, bool in_host, u64 offset, u32 bytes)
{
    u64 sector_bytes = ALIGN(offset + bytes, SECTOR_BYTES) - ALIGN_DOWN(offset, SECTOR_BYTES);

    *(in_host ? &launch->remote_bytes : &launch->local_bytes) += sector_bytes;
}

static void step_lane(struct launch *launch, struct sm *sm, struct warp *warp, u32 index, u32 lanes)
{
    struct lane *lane = &warp->lanes[index];
    const struct softgpu_row *row = lane->row;
    u64 address = lane_address(launch, lane), offset = lane_offset(lane);
    u32 bytes = lane_bytes(lane, STEP_BYTES / lanes);
    struct softgpu_span span;
    int fault = softgpu_core_translate(launch->space, address, row->op, &span);

    if (fault != SOFTGPU_TRANSLATED) {
        raise_fault(launch, sm, warp, address, fault, row->op);
        fault_ahead(launch, sm, warp, *lane, lanes);
        return;
    }
    launch->error = softgpu_touch(launch->client, row, offset, span.data, bytes);
    count_sectors(launch, span.in_host, offset, bytes);

    warp->waiting &= ~BIT(index);
    if (advance_in_row(lane, bytes))
        return;
    warp->compute_ps = max(warp->compute_ps, row->compute_ns * PS_PER_NS);
    lane->touch = 0;
    if (++lane->row == lane->end)
        warp->live &= ~BIT(index);
}

void softgpu_warp_step(struct launch *launch, struct sm *sm, struct warp *warp)
{
    u32 lanes = roundup_pow_of_two(hweight32(warp->live));
    u32 left;

    for (left = warp->waiting; left && !launch->error; left &= left - 1) {
        if (sm->fault_count == FAULTS_PER_UTLB)
            return;
        step_lane(launch, sm, warp, __ffs(left), lanes);
    }
    if (!warp->waiting) {
        warp->waiting = warp->live;
        warp->ready_ps = launch->time_ps + warp->compute_ps;
        warp->compute_ps = 0;
    }
}
