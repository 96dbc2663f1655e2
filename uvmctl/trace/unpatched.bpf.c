// SPDX-License-Identifier: MIT
/* Makes our records from NVIDIA's own events, with the offsets that offsets.c measured. */

#include <uapi/linux/ptrace.h>

/* The driver's default batch. Faults merged beyond it are counted as lost. */
#define MAX_INSTANCES 256

static __always_inline u64 peek(u64 address, u32 bytes)
{
    u64 value = 0;

    bpf_probe_read_kernel(&value, bytes, (void *)address);
    return value;
}

static __always_inline u32 entry_bits(u64 entry, u32 bit, u32 mask)
{
    return peek(entry + bit / 8, 2) >> bit % 8 & mask;
}

/* The owner is zero if the driver was loaded with uvm_enable_va_space_mm=0. */
static __always_inline void identify(struct uvmctl_event *event, u64 perf_events, u64 block)
{
    u64 mm = peek(peek(perf_events + EVENTS_SPACE_AT, 8) + SPACE_MM_AT, 8);
    u64 owner = peek(peek(mm + MM_OWNER_AT, 8) + TASK_LEADER_AT, 8);
    u64 range = peek(block + BLOCK_RANGE_AT, 8);

    event->time_ns = bpf_ktime_get_ns();
    event->pid = peek(owner + TASK_TGID_AT, 4);
    bpf_probe_read_kernel_str(event->comm, sizeof(event->comm), (void *)(owner + TASK_COMM_AT));
    if (range) {
        event->allocation = peek(range + RANGE_START_AT, 8);
        event->allocation_bytes = peek(range + RANGE_END_AT, 8) + 1 - event->allocation;
    }
}

/* Returns the driver's entry for the fault, or zero unless it is a replayable one of a GPU's. */
static __always_inline u64 describe_gpu_fault(struct uvmctl_event *event, u64 data)
{
    u32 processor = peek(data + FAULT_PROCESSOR_AT, 4);
    u64 entry = peek(data + FAULT_ENTRY_AT, 8);

    if (!processor || !entry_bits(entry, ENTRY_REPLAYABLE_BIT, 1))
        return 0;
    event->kind = UVMCTL_EVENT_FAULT;
    event->gpu = processor - 1;
    event->address = peek(entry + ENTRY_ADDRESS_AT, 8);
    event->batch = peek(data + FAULT_BATCH_AT, 4);
    event->duplicate = peek(data + FAULT_DUPLICATE_AT, 1);
    return entry;
}

/* All ones below bit `count`, which may lie outside the word. */
static __always_inline u64 bits_below(s64 count)
{
    s64 beyond = 63 - count;

    /* Or clang makes branches of this, and the verifier tries every path through eight words. */
    asm volatile("" : "+r"(count), "+r"(beyond));
    beyond >>= 63;
    s64 before = count >> 63;
    asm volatile("" : "+r"(before), "+r"(beyond));
    return (((1ULL << (count & 63)) - 1) | beyond) & ~before;
}

static __always_inline u32 refetched_bytes(const struct uvmctl_event *event, u64 block)
{
    u64 evicted = peek(block + BLOCK_GPUS_AT + 8 * event->gpu, 8) + STATE_EVICTED_AT;
    s64 first = (event->address - peek(block + BLOCK_START_AT, 8)) / 4096;
    s64 end = first + event->bytes / 4096;
    u32 pages = 0, word;

    for (word = 0; word < 8; word++, first -= 64, end -= 64)
        pages += __builtin_popcountll(peek(evicted + 8 * word, 8) & bits_below(end) &
                                      ~bits_below(first));
    return pages * 4096;
}

static __always_inline void describe_migration(struct uvmctl_event *event, u64 data, u64 block)
{
    u32 from = peek(data + MIGRATION_FROM_AT, 4), to = peek(data + MIGRATION_TO_AT, 4);
    u32 cause = peek(data + MIGRATION_CAUSE_AT, 4);

    event->kind = UVMCTL_EVENT_MIGRATION;
    event->address = peek(data + MIGRATION_ADDRESS_AT, 8);
    event->bytes = peek(data + MIGRATION_BYTES_AT, 8);
    event->gpu = to ? to - 1 : from ? from - 1 : 0;
    if (from)
        event->direction = to ? UVMCTL_DIRECTION_D2D : UVMCTL_DIRECTION_D2H;
    else
        event->direction = to ? UVMCTL_DIRECTION_H2D : UVMCTL_DIRECTION_H2H;
    if (to)
        event->refetched_bytes = refetched_bytes(event, block);

    if (cause == NV_CAUSE_REPLAYABLE || cause == NV_CAUSE_NON_REPLAYABLE)
        event->cause = UVMCTL_CAUSE_FAULT;
    else if (cause == NV_CAUSE_PREFETCH)
        event->cause = UVMCTL_CAUSE_PREFETCH;
    else if (cause == NV_CAUSE_ACCESS_COUNTER)
        event->cause = UVMCTL_CAUSE_ACCESS_COUNTER;
    else
        event->cause = cause == NV_CAUSE_EVICTION ? UVMCTL_CAUSE_EVICTION : UVMCTL_CAUSE_USER;
    if (cause == NV_CAUSE_EVICTION &&
        !(peek(bpf_get_current_task() + TASK_FLAGS_AT, 4) & TASK_IS_KERNELS))
        event->evictor = bpf_get_current_pid_tgid() >> 32;
}

/* Both programs are on uvm_perf_event_notify, which the driver calls even with no listener. */
int on_notify(struct pt_regs *context)
{
    u64 perf_events = PT_REGS_PARM1(context), data = PT_REGS_PARM3(context);
    u32 id = PT_REGS_PARM2(context);
    struct uvmctl_event event = {0};
    u64 block, entry;

    if (id != NV_MIGRATION && id != NV_FAULT)
        return 0;
    block = peek(data + (id == NV_FAULT ? FAULT_BLOCK_AT : MIGRATION_BLOCK_AT), 8);
    identify(&event, perf_events, block);
    if (id == NV_MIGRATION) {
        describe_migration(&event, data, block);
    } else if (peek(data + FAULT_PROCESSOR_AT, 4)) {
        if ((entry = describe_gpu_fault(&event, data)))
            admit(&event, peek(entry + ENTRY_INSTANCES_AT, 2));
        return 0;
    } else {
        event.kind = UVMCTL_EVENT_CPU_FAULT;
        event.address = peek(data + FAULT_CPU_ADDRESS_AT, 8);
        event.access =
            peek(data + FAULT_CPU_WRITE_AT, 1) ? UVMCTL_ACCESS_WRITE : UVMCTL_ACCESS_READ;
    }
    handle(&event);
    return 0;
}

/* A program of its own, since the verifier checks what follows the loop once for each turn. */
int forward_faults(struct pt_regs *context)
{
    /* A table in a word, with no branch. */
    const u32 accesses = UVMCTL_ACCESS_ATOMIC * 0x11111111 ^
                         (UVMCTL_ACCESS_ATOMIC ^ UVMCTL_ACCESS_READ) << 4 * NV_ACCESS_READ ^
                         (UVMCTL_ACCESS_ATOMIC ^ UVMCTL_ACCESS_WRITE) << 4 * NV_ACCESS_WRITE ^
                         (UVMCTL_ACCESS_ATOMIC ^ UVMCTL_ACCESS_PREFETCH) << 4 * NV_ACCESS_PREFETCH;
    u64 perf_events = PT_REGS_PARM1(context), data = PT_REGS_PARM3(context), entry, unsent;
    u32 id = PT_REGS_PARM2(context), instances, i;
    struct uvmctl_event event = {0};

    if (id != NV_FAULT || !(entry = describe_gpu_fault(&event, data)))
        return 0;
    identify(&event, perf_events, peek(data + FAULT_BLOCK_AT, 8));
    if (!is_wanted(&event))
        return 0;
    unsent = instances = peek(entry + ENTRY_INSTANCES_AT, 2);
    for (i = 0; i < MAX_INSTANCES; i++) {
        /* Or clang merges the two bounds into one that the verifier cannot follow. */
        asm volatile("" : "+r"(i));
        if (i >= instances)
            break;
        event.access = accesses >> 4 * entry_bits(entry, ENTRY_ACCESS_BIT, NV_ACCESS_MASK) & 0xf;
        event.utlb = peek(entry + ENTRY_UTLB_AT, 2);
        unsent -= 1 - forward(&event);
        event.duplicate = true;
        entry = peek(entry + ENTRY_MERGED_AT, 8) - ENTRY_MERGED_AT;
    }
    lost.atomic_increment(0, unsent);
    return 0;
}
