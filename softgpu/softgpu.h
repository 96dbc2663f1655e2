/* SPDX-License-Identifier: MIT */
/* One GA102-class GPU in software. softgpu.lock guards everything here unless stated. */
#ifndef SOFTGPU_H
#define SOFTGPU_H

#include <linux/completion.h>
#include <linux/list.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/prandom.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "abi.h"
#include "nvidia.h"

/* The lab fails any run whose kernel log has this prefix. */
#define softgpu_error(format, ...) pr_err("softgpu: error: " format "\n", ##__VA_ARGS__)

/* The shape of an RTX A5000. */
#define GPC_COUNT 8
#define SMS_PER_GPC 8
#define SM_COUNT (GPC_COUNT * SMS_PER_GPC)
#define WARPS_PER_SM 48
#define CTAS_PER_SM 16
#define FAULTS_PER_UTLB 56

/* The GPU's timer is modelled, in picoseconds. docs/lab.md gives each constant's source. */
#define PS_PER_NS 1000ULL
#define LINK_PS_PER_BYTE 40
#define VRAM_BYTES_PER_NS 768
#define STEP_PS (500 * PS_PER_NS)
#define PUSH_PS (2000 * PS_PER_NS)
#define BATCH_PS (10400 * PS_PER_NS)
#define INTERRUPT_PS (5000 * PS_PER_NS)

#define TLB_ENTRIES 16384

/* Where an address leads. `bytes` run from `data` to the end of the contiguous stretch. */
struct softgpu_span {
    void *data;
    u64 bytes;
    bool in_host;
};

struct softgpu_tlb_entry {
    u64 page; /* virtual page number plus one, so that zero is empty */
    u64 pte;
    void *data;
};

struct softgpu_space {
    struct list_head link;
    u64 client; /* zero for UVM's own address space */

    /* Addresses below rm_limit are RM's allocations; the rest go through UVM's tables. */
    u64 rm_limit;
    u64 rm_next;
    struct list_head allocations;

    bool has_root;
    bool root_in_host;
    u64 root;
    struct softgpu_tlb_entry *tlb;

    /* The user channel, whose instance address tells the driver whose fault it is. */
    bool channel_runs;
    u64 instance;
};

struct softgpu_copy_registers {
    u64 source, destination, semaphore;
    u32 source_mode, destination_mode, length, payload;
    u32 constants[2], components;
};

struct softgpu_buffer {
    u64 address;
    u64 bytes;
    u64 salt;
    u64 **shadow; /* per page: its right contents once written, else NULL */
};

struct softgpu_client {
    struct mutex lock; /* one ioctl at a time; taken before softgpu.lock */
    u64 id;
    u64 faults_raised;
    u64 writes;
    u32 buffer_count;
    struct softgpu_buffer buffers[SOFTGPU_MAX_BUFFERS];
};

struct softgpu_fault {
    u64 address;
    u64 time_ps;
    u8 type;
    u8 op;
};

struct softgpu {
    struct mutex lock;
    wait_queue_head_t wake;
    bool registered;
    struct pci_dev *pci;
    uvmEventIsrTopHalf_t top_half;
    struct list_head spaces;
    u64 seed;
    u64 now_ps;
    u64 timer_register_ns;
    struct softgpu_counters counters;
};

extern struct softgpu softgpu;
extern const NvProcessorUuid softgpu_uuid;

/* engine.c */
void softgpu_advance_clock(u64 ps);

/* memory.c */
int softgpu_memory_init(u64 bytes);
void softgpu_memory_exit(void);
u64 softgpu_memory_bytes(void);
bool softgpu_physical(bool in_host, u64 address, struct softgpu_span *span);

/* rm_space.c */
bool softgpu_rm_lookup(struct softgpu_space *space, u64 address, struct softgpu_span *span);

/* mmu.c */
#define SOFTGPU_TRANSLATED (-1)
bool softgpu_virtual(struct softgpu_space *space, u64 address, bool write,
                     struct softgpu_span *span);
int softgpu_core_translate(struct softgpu_space *space, u64 address, enum softgpu_op op,
                           struct softgpu_span *span);
void softgpu_tlb_invalidate(struct softgpu_space *space, u64 first_page, u64 pages);

/* channel.c */
bool softgpu_channels_step(void);

/* copy_engine.c */
bool softgpu_copy_method(struct softgpu_space *space, struct softgpu_copy_registers *registers,
                         u32 method, u32 value);
bool softgpu_release_semaphore(struct softgpu_space *space, u64 address, u32 payload,
                               bool timestamp);

/* fault_buffer.c */
void softgpu_fault_write(u64 instance, u32 sm, const struct softgpu_fault *fault);
void softgpu_faults_publish(void);
void softgpu_faults_interrupt(void);

/* cores.c */
int softgpu_launch(struct softgpu_client *client, const struct softgpu_row *rows, u32 count);
bool softgpu_cores_step(void);
void softgpu_cores_replay(void);
void softgpu_cores_abort(struct softgpu_space *space);

/* checker.c */
int softgpu_buffer_create(struct softgpu_client *client, u64 address, u64 bytes);
void softgpu_buffers_destroy(struct softgpu_client *client);
int softgpu_touch(struct softgpu_client *client, const struct softgpu_row *row, u64 offset,
                  void *data, u32 bytes);
int softgpu_run_on_host(struct softgpu_client *client, const struct softgpu_row *rows, u32 count);

/* device.c */
extern struct miscdevice softgpu_device;

#endif
