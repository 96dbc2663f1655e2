// SPDX-License-Identifier: MIT
/*
 * Filters, sums and forwards events. Compiled by bcc, with one of the other two files after it.
 * The tracer defines RING_PAGES, the filters ONLY_*, and FORWARDED_KINDS, a bit for each kind.
 */
#include "abi.h"

#define MAX_GPUS 256

struct totals {
    u64 faults, cpu_faults, h2d_bytes, d2h_bytes, evictions, remote_pins;
    u64 evicted_bytes, refetched_bytes;
    char comm[16];
};

/* Written by that GPU's bottom half alone. */
struct gpu {
    u32 last_faulter;
    u32 batch_is_wanted;
};

/* Pid 0 exists from the start, and takes the counts of processes that find the table full. */
BPF_HASH(totals, u32, struct totals, 16384);
BPF_ARRAY(gpus, struct gpu, MAX_GPUS);
BPF_ARRAY(stalls, u64, 64); /* batches, by the bit length of their stall in microseconds */
BPF_ARRAY(lost, u64, 1);
BPF_RINGBUF_OUTPUT(events, RING_PAGES);

static __always_inline void add_to_totals(const struct uvmctl_event *event, u32 count)
{
    u32 pid = event->pid, nobody = 0;
    struct totals *sums = totals.lookup(&pid);

    if (!sums) {
        struct totals fresh = {0};

        __builtin_memcpy(fresh.comm, event->comm, sizeof(fresh.comm));
        totals.insert(&pid, &fresh);
        sums = totals.lookup(&pid);
    }
    if (!sums)
        sums = totals.lookup(&nobody);
    if (!sums)
        return;

    if (event->kind == UVMCTL_EVENT_FAULT)
        __sync_fetch_and_add(&sums->faults, count);
    else if (event->kind == UVMCTL_EVENT_CPU_FAULT)
        __sync_fetch_and_add(&sums->cpu_faults, 1);
    else if (event->kind == UVMCTL_EVENT_EVICTION)
        __sync_fetch_and_add(&sums->evictions, 1);
    else if (event->kind == UVMCTL_EVENT_DECISION && event->action == UVMCTL_ACTION_REMOTE)
        __sync_fetch_and_add(&sums->remote_pins, 1);
    if (event->kind != UVMCTL_EVENT_MIGRATION)
        return;
    if (event->direction == UVMCTL_DIRECTION_H2D)
        __sync_fetch_and_add(&sums->h2d_bytes, event->bytes);
    else if (event->direction == UVMCTL_DIRECTION_D2H)
        __sync_fetch_and_add(&sums->d2h_bytes, event->bytes);
    if (event->cause == UVMCTL_CAUSE_EVICTION)
        __sync_fetch_and_add(&sums->evicted_bytes, event->bytes);
    __sync_fetch_and_add(&sums->refetched_bytes, event->refetched_bytes);
}

static __always_inline bool gpu_is_wanted(const struct uvmctl_event *event)
{
    return ONLY_GPU < 0 || event->kind == UVMCTL_EVENT_CPU_FAULT || event->gpu == ONLY_GPU;
}

static __always_inline bool is_wanted(const struct uvmctl_event *event)
{
    const u64 *comm = (const u64 *)event->comm;

    return gpu_is_wanted(event) && (!ONLY_PID || event->pid == ONLY_PID) &&
           (comm[0] & ONLY_COMM_MASK0) == ONLY_COMM0 && (comm[1] & ONLY_COMM_MASK1) == ONLY_COMM1;
}

/* Counts `count` events like this one, and returns whether they pass the filters. */
static __always_inline bool admit(struct uvmctl_event *event, u32 count)
{
    u32 index = event->gpu;
    struct gpu *gpu = gpus.lookup(&index);
    bool wanted = is_wanted(event);

    if (!gpu)
        return false;
    if (event->kind == UVMCTL_EVENT_FAULT) {
        gpu->last_faulter = event->pid;
        gpu->batch_is_wanted |= wanted;
    } else if (event->kind == UVMCTL_EVENT_BATCH) {
        u64 stall_us = event->duration_ns / 1000;
        u32 bucket = stall_us ? bpf_log2l(stall_us) : 0;

        wanted |= gpu->batch_is_wanted;
        gpu->batch_is_wanted = 0;
        if (wanted)
            stalls.atomic_increment(bucket);
    } else if (event->cause == UVMCTL_CAUSE_EVICTION && !event->evictor) {
        event->evictor = gpu->last_faulter;
    }
    if (wanted && event->kind != UVMCTL_EVENT_BATCH)
        add_to_totals(event, count);
    return wanted;
}

/* Returns 1 if the ring is full. The tracer polls: waking it would cost the fault path dear. */
static __always_inline u32 forward(struct uvmctl_event *event)
{
    return (u32)events.ringbuf_output(event, sizeof(*event), BPF_RB_NO_WAKEUP) >> 31;
}

static __always_inline void handle(struct uvmctl_event *event)
{
    if (admit(event, 1) && (FORWARDED_KINDS >> event->kind & 1) && forward(event))
        lost.atomic_increment(0);
}
