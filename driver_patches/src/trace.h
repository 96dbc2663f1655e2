/* SPDX-License-Identifier: MIT */
/* The tracepoints. eBPF reads their argument whole; ftrace and perf get the fields below. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM uvmctl

#if !defined(UVMCTL_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define UVMCTL_TRACE_H

#include <linux/tracepoint.h>

#include "abi.h"

/* clang-format off */
#define UVMCTL_FIELD(name) __field(u64, name)
#define UVMCTL_ASSIGN(name) __entry->name = event->name

/* Each has its owner, GPU and address, and three fields of its own. */
#define UVMCTL_TRACEPOINT(name, a, b, c)                                                           \
    TRACE_EVENT(name,                                                                              \
        TP_PROTO(const struct uvmctl_event *event),                                                \
        TP_ARGS(event),                                                                            \
        TP_STRUCT__entry(__field(u32, pid) __field(u32, gpu) UVMCTL_FIELD(address)                 \
                         UVMCTL_FIELD(a) UVMCTL_FIELD(b) UVMCTL_FIELD(c)),                         \
        TP_fast_assign(UVMCTL_ASSIGN(pid); UVMCTL_ASSIGN(gpu); UVMCTL_ASSIGN(address);             \
                       UVMCTL_ASSIGN(a); UVMCTL_ASSIGN(b); UVMCTL_ASSIGN(c);),                     \
        TP_printk("pid=%u gpu=%u address=%#llx " #a "=%llu " #b "=%llu " #c "=%llu",               \
                  __entry->pid, __entry->gpu, __entry->address,                                    \
                  __entry->a, __entry->b, __entry->c))
/* clang-format on */

UVMCTL_TRACEPOINT(uvmctl_fault, access, utlb, batch);
UVMCTL_TRACEPOINT(uvmctl_cpu_fault, access, bytes, time_ns);
UVMCTL_TRACEPOINT(uvmctl_batch, batch, faults, duration_ns);
UVMCTL_TRACEPOINT(uvmctl_migration, bytes, direction, cause);
UVMCTL_TRACEPOINT(uvmctl_eviction, bytes, sharing, time_ns);
UVMCTL_TRACEPOINT(uvmctl_decision, action, sharing, duration_ns);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH uvmctl
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
