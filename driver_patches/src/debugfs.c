// SPDX-License-Identifier: MIT
/* Read-only tables under /sys/kernel/debug/uvmctl, for root. Each starts with a header line. */
#include <linux/debugfs.h>
#include <linux/seq_file.h>

#include "state.h"

static struct dentry *directory;

static void show_each_gpu(struct seq_file *file,
                          void (*show)(struct seq_file *, struct uvmctl_gpu *))
{
    u32 index;

    for (index = 0; index < UVMCTL_MAX_GPUS; index++) {
        struct uvmctl_gpu *gpu = uvmctl_gpu_at(index);

        if (!gpu)
            continue;
        spin_lock(&gpu->lock);
        if (gpu->uvm_gpu)
            show(file, gpu);
        spin_unlock(&gpu->lock);
    }
}

static void show_each_process(struct seq_file *file,
                              void (*show)(struct seq_file *, struct uvmctl_process *))
{
    struct uvmctl_process *process;
    unsigned long id;

    for (id = 0; (process = uvmctl_process_get_next(&id)); id++) {
        show(file, process);
        uvmctl_process_put(process);
    }
}

static void show_gpu(struct seq_file *file, struct uvmctl_gpu *gpu)
{
    seq_printf(file, "%u GPU-%pUb %u %u %u %u\n", gpu->index, &gpu->uuid, gpu->view.resident_blocks,
               gpu->view.remote_blocks, gpu->view.expected_blocks, gpu->view.mean_sharing_percent);
}

static int gpus_show(struct seq_file *file, void *unused)
{
    seq_puts(file, "gpu uuid resident_blocks remote_blocks expected_blocks mean_sharing_percent\n");
    show_each_gpu(file, show_gpu);
    return 0;
}
DEFINE_SHOW_ATTRIBUTE(gpus);

static void show_utlbs(struct seq_file *file, struct uvmctl_gpu *gpu)
{
    u32 i;

    for (i = 0; i < gpu->utlb_count; i++) {
        if (gpu->utlbs[i].faults)
            seq_printf(file, "%u %u %llu %llu\n", gpu->index, i, gpu->utlbs[i].faults,
                       gpu->utlbs[i].stall_ns);
    }
}

static int utlbs_show(struct seq_file *file, void *unused)
{
    seq_puts(file, "gpu utlb faults stall_ns\n");
    show_each_gpu(file, show_utlbs);
    return 0;
}
DEFINE_SHOW_ATTRIBUTE(utlbs);

#define PER_PROCESS(counter)                                                                       \
    ((counter) != UVMCTL_COUNTER(flushed) && (counter) != UVMCTL_COUNTER(background_evictions))

static void show_process(struct seq_file *file, struct uvmctl_process *process)
{
    u32 i;

    seq_printf(file, "%d", pid_nr(process->pid));
    for (i = 0; i < UVMCTL_COUNTER_COUNT; i++) {
        s64 sum = 0;
        u32 slot;

        for (slot = 0; slot < ARRAY_SIZE(process->counters); slot++)
            sum += atomic64_read(&process->counters[slot][i]);
        if (PER_PROCESS(i))
            seq_printf(file, " %lld", sum);
    }
    seq_putc(file, '\n');
}

static int processes_show(struct seq_file *file, void *unused)
{
#define SHOW_NAME(name)                                                                            \
    if (PER_PROCESS(UVMCTL_COUNTER(name)))                                                         \
        seq_puts(file, " " #name);
    seq_puts(file, "pid");
    UVMCTL_COUNTERS(SHOW_NAME)
    seq_putc(file, '\n');
    show_each_process(file, show_process);
    return 0;
}
DEFINE_SHOW_ATTRIBUTE(processes);

static void show_block(struct seq_file *file, uvm_va_block_t *va_block)
{
    static const char *const places[] = {
        [UVMCTL_ON_HOST] = "host",  [UVMCTL_RESIDENT] = "resident", [UVMCTL_EVICTED] = "evicted",
        [UVMCTL_REMOTE] = "remote", [UVMCTL_RELEASED] = "released",
    };
    struct uvmctl_block *block;

    for (block = uvmctl_block_first(va_block); block; block = block->next) {
        spin_lock(&block->region->gpu->lock);
        seq_printf(file, "%d %u %#llx %s %u %llu\n", pid_nr(block->region->process->pid),
                   block->region->gpu->index, va_block->start, places[block->view.place],
                   block->view.sharing, block->stall_ns);
        spin_unlock(&block->region->gpu->lock);
    }
}

static void show_blocks(struct seq_file *file, struct uvmctl_process *process)
{
    uvm_va_space_t *va_space = uvmctl_process_lock(process);
    uvm_va_range_t *range;
    uvm_va_block_t *va_block;

    if (!va_space)
        return;
    uvm_for_each_va_range(range, va_space) {
        if (range->type != UVM_VA_RANGE_TYPE_MANAGED || seq_has_overflowed(file))
            continue;
        for_each_va_block_in_va_range(uvmctl_as_managed(range), va_block) {
            show_block(file, va_block);
            cond_resched();
        }
    }
    uvmctl_process_unlock(process);
}

static int show_all_blocks(struct seq_file *file)
{
    if (!uvm_down_read_trylock(&g_uvm_global.pm.lock))
        return -EAGAIN;
    seq_puts(file, "pid gpu address place sharing stall_ns\n");
    show_each_process(file, show_blocks);
    uvm_up_read(&g_uvm_global.pm.lock);
    return 0;
}

static int blocks_show(struct seq_file *file, void *unused)
{
    UVM_ENTRY_RET(show_all_blocks(file));
}
DEFINE_SHOW_ATTRIBUTE(blocks);

/* Under lockdown a debugfs file must be exactly 0444 on older kernels, so the directory guards. */
void uvmctl_debugfs_init(void)
{
    directory = debugfs_create_dir("uvmctl", NULL);
    if (IS_ERR(directory))
        return;
    d_inode(directory)->i_mode = S_IFDIR | 0700;
    debugfs_create_file("gpus", 0444, directory, NULL, &gpus_fops);
    debugfs_create_file("utlbs", 0444, directory, NULL, &utlbs_fops);
    debugfs_create_file("processes", 0444, directory, NULL, &processes_fops);
    debugfs_create_file("blocks", 0444, directory, NULL, &blocks_fops);
}

void uvmctl_debugfs_exit(void)
{
    debugfs_remove_recursive(directory);
}
