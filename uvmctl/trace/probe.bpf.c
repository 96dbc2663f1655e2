// SPDX-License-Identifier: MIT
/* Compiled by bcc. The helper defines ONLY_PID (zero for all), EVERY_EVENT and RING_PAGES. */
#include "abi.h"

struct totals {
    u64 faults, cpu_faults, h2d_bytes, d2h_bytes, evictions, remote_pins;
    char comm[16];
};

/* Pid 0 exists from the start, and takes the counts of processes that find the table full. */
BPF_HASH(totals, u32, struct totals, 16384);
BPF_ARRAY(lost, u64, 1);
BPF_RINGBUF_OUTPUT(events, RING_PAGES);

static inline void add_to_totals(const struct uvmctl_event *event)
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
        __sync_fetch_and_add(&sums->faults, 1);
    else if (event->kind == UVMCTL_EVENT_CPU_FAULT)
        __sync_fetch_and_add(&sums->cpu_faults, 1);
    else if (event->kind == UVMCTL_EVENT_EVICTION)
        __sync_fetch_and_add(&sums->evictions, 1);
    else if (event->kind == UVMCTL_EVENT_DECISION && event->action == UVMCTL_ACTION_REMOTE)
        __sync_fetch_and_add(&sums->remote_pins, 1);
    else if (event->kind == UVMCTL_EVENT_MIGRATION && event->direction == UVMCTL_DIRECTION_H2D)
        __sync_fetch_and_add(&sums->h2d_bytes, event->bytes);
    else if (event->kind == UVMCTL_EVENT_MIGRATION && event->direction == UVMCTL_DIRECTION_D2H)
        __sync_fetch_and_add(&sums->d2h_bytes, event->bytes);
}

/* Attached to every tracepoint: they all pass one record. */
int on_event(struct bpf_raw_tracepoint_args *context)
{
    struct uvmctl_event event;

    if (bpf_probe_read_kernel(&event, sizeof(event), (void *)context->args[0])) {
        lost.atomic_increment(0);
        return 0;
    }
    if (ONLY_PID && event.pid != ONLY_PID)
        return 0;
    add_to_totals(&event);

    /* The helper polls. Waking it would cost an interrupt in the fault path. */
    if (EVERY_EVENT && events.ringbuf_output(&event, sizeof(event), BPF_RB_NO_WAKEUP))
        lost.atomic_increment(0);
    return 0;
}
