// SPDX-License-Identifier: MIT
/*
 * Where NVIDIA's own module keeps what unpatched.bpf.c reads. Compiled with the driver's headers
 * and flags, since the layouts differ by release and by kernel. It is never loaded.
 */
#include "uvm_hal_types.h"
#include "uvm_va_block.h"
#include "uvm_va_range.h"
#include "uvm_va_space.h"

#define VALUE(name, value)                                                                         \
    asm(".pushsection .modinfo,\"a\"\n.asciz \"" #name "=%c0\"\n.popsection" ::"i"(value))
#define AT(name, type, field) VALUE(name##_AT, offsetof(type, field))
#define DATA(name, field) AT(name, uvm_perf_event_data_t, field)
#define ENTRY(name, field) AT(name, uvm_fault_buffer_entry_t, field)

/* A bit field has no offset, so its lowest bit is set in a section of its own. */
#define BIT_FIELD(name, field)                                                                     \
    static const uvm_fault_buffer_entry_t name __used                                              \
        __attribute__((section(".bit." #name))) = {.field = 1}

BIT_FIELD(ENTRY_REPLAYABLE_BIT, is_replayable);
BIT_FIELD(ENTRY_ACCESS_BIT, fault_access_type);

static __used void values(void)
{
    VALUE(NV_FAULT, UVM_PERF_EVENT_FAULT);
    VALUE(NV_MIGRATION, UVM_PERF_EVENT_MIGRATION);
    VALUE(NV_ACCESS_PREFETCH, UVM_FAULT_ACCESS_TYPE_PREFETCH);
    VALUE(NV_ACCESS_READ, UVM_FAULT_ACCESS_TYPE_READ);
    VALUE(NV_ACCESS_WRITE, UVM_FAULT_ACCESS_TYPE_WRITE);
    VALUE(NV_ACCESS_MASK, roundup_pow_of_two(UVM_FAULT_ACCESS_TYPE_COUNT) - 1);
    VALUE(NV_CAUSE_REPLAYABLE, UVM_MAKE_RESIDENT_CAUSE_REPLAYABLE_FAULT);
    VALUE(NV_CAUSE_NON_REPLAYABLE, UVM_MAKE_RESIDENT_CAUSE_NON_REPLAYABLE_FAULT);
    VALUE(NV_CAUSE_PREFETCH, UVM_MAKE_RESIDENT_CAUSE_PREFETCH);
    VALUE(NV_CAUSE_EVICTION, UVM_MAKE_RESIDENT_CAUSE_EVICTION);
    VALUE(NV_CAUSE_ACCESS_COUNTER, UVM_MAKE_RESIDENT_CAUSE_ACCESS_COUNTER);
    VALUE(TASK_IS_KERNELS, PF_KTHREAD);

    AT(EVENTS_SPACE, uvm_perf_va_space_events_t, va_space);
    AT(SPACE_MM, uvm_va_space_t, va_space_mm.mm);
    AT(MM_OWNER, struct mm_struct, owner);
    AT(TASK_LEADER, struct task_struct, group_leader);
    AT(TASK_TGID, struct task_struct, tgid);
    AT(TASK_COMM, struct task_struct, comm);
    AT(TASK_FLAGS, struct task_struct, flags);

    DATA(FAULT_BLOCK, fault.block);
    DATA(FAULT_PROCESSOR, fault.proc_id);
    DATA(FAULT_ENTRY, fault.gpu.buffer_entry);
    DATA(FAULT_BATCH, fault.gpu.batch_id);
    DATA(FAULT_DUPLICATE, fault.gpu.is_duplicate);
    DATA(FAULT_CPU_ADDRESS, fault.cpu.fault_va);
    DATA(FAULT_CPU_WRITE, fault.cpu.is_write);
    DATA(MIGRATION_BLOCK, migration.block);
    DATA(MIGRATION_FROM, migration.src);
    DATA(MIGRATION_TO, migration.dst);
    DATA(MIGRATION_ADDRESS, migration.address);
    DATA(MIGRATION_BYTES, migration.bytes);
    DATA(MIGRATION_CAUSE, migration.cause);
    ENTRY(ENTRY_ADDRESS, fault_address);
    ENTRY(ENTRY_INSTANCES, num_instances);
    ENTRY(ENTRY_UTLB, fault_source.utlb_id);
    ENTRY(ENTRY_MERGED, merged_instances_list);
    BUILD_BUG_ON(sizeof_field(uvm_fault_buffer_entry_t, num_instances) != 2);
    BUILD_BUG_ON(sizeof_field(uvm_fault_buffer_entry_t, fault_source.utlb_id) != 2);
    BUILD_BUG_ON(sizeof(uvm_processor_id_t) != 4 || UVM_ID_CPU_VALUE != 0);

    AT(BLOCK_START, uvm_va_block_t, start);
    AT(BLOCK_GPUS, uvm_va_block_t, gpus);
    AT(STATE_EVICTED, uvm_va_block_gpu_state_t, evicted);
#ifdef uvm_for_each_va_range_managed
    AT(BLOCK_RANGE, uvm_va_block_t, managed_range);
    AT(RANGE_START, uvm_va_range_managed_t, va_range.node.start);
    AT(RANGE_END, uvm_va_range_managed_t, va_range.node.end);
#else
    AT(BLOCK_RANGE, uvm_va_block_t, va_range);
    AT(RANGE_START, uvm_va_range_t, node.start);
    AT(RANGE_END, uvm_va_range_t, node.end);
#endif
}

MODULE_LICENSE("Dual MIT/GPL");
MODULE_DESCRIPTION("Structure offsets");
