// SPDX-License-Identifier: MIT
/* The module, and the thread that is the GPU. Registers are plain memory, so it polls. */
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/kthread.h>
#include <linux/miscdevice.h>

#include "softgpu.h"

/* QEMU's pci-testdev: the driver needs a real device to map host pages for. */
#define TESTDEV_ID 0x0005

/* The driver pushes in bursts, and a sleep costs more than a burst's gaps. */
#define SPIN_NS (500 * NSEC_PER_USEC)

static ulong memory_mib = 1024;
module_param(memory_mib, ulong, 0444);
MODULE_PARM_DESC(memory_mib, "Video memory, in MiB");
module_param_named(seed, softgpu.seed, ullong, 0444);
MODULE_PARM_DESC(seed, "Decides the order in which warps and uTLBs are served");

struct softgpu softgpu = {
    .lock = __MUTEX_INITIALIZER(softgpu.lock),
    .wake = __WAIT_QUEUE_HEAD_INITIALIZER(softgpu.wake),
    .spaces = LIST_HEAD_INIT(softgpu.spaces),
};

static struct task_struct *engine;

void softgpu_advance_clock(u64 ps)
{
    softgpu.now_ps += ps;
    WRITE_ONCE(softgpu.timer_register_ns, softgpu.now_ps / PS_PER_NS);
}

static bool step(void)
{
    bool worked;

    mutex_lock(&softgpu.lock);
    worked = softgpu_channels_step();
    worked |= softgpu_cores_step();
    softgpu_faults_interrupt();
    mutex_unlock(&softgpu.lock);
    return worked;
}

static int run_engine(void *unused)
{
    u64 worked_ns = 0;

    while (!kthread_should_stop()) {
        wait_event_idle(softgpu.wake, READ_ONCE(softgpu.registered) || kthread_should_stop());
        if (step())
            worked_ns = ktime_get_ns();
        else if (ktime_get_ns() - worked_ns > SPIN_NS)
            usleep_range(200, 300);
        /* The driver spins too while it waits for us, perhaps on this CPU. */
        yield();
    }
    return 0;
}

static int __init softgpu_init(void)
{
    int error;

    softgpu.pci = pci_get_device(PCI_VENDOR_ID_REDHAT, TESTDEV_ID, NULL);
    if (!softgpu.pci) {
        softgpu_error("no pci-testdev: this module is for the lab's guest only");
        return -ENODEV;
    }
    error = dma_set_mask_and_coherent(&softgpu.pci->dev, DMA_BIT_MASK(64));
    if (!error)
        error = softgpu_memory_init(memory_mib * SZ_1M);
    if (error)
        goto put_device;

    engine = kthread_run(run_engine, NULL, "softgpu");
    error = PTR_ERR_OR_ZERO(engine);
    if (error)
        goto free_memory;

    error = misc_register(&softgpu_device);
    if (!error)
        return 0;

    kthread_stop(engine);
free_memory:
    softgpu_memory_exit();
put_device:
    pci_dev_put(softgpu.pci);
    return error;
}

static void __exit softgpu_exit(void)
{
    misc_deregister(&softgpu_device);
    kthread_stop(engine);
    softgpu_memory_exit();
    pci_dev_put(softgpu.pci);
}

module_init(softgpu_init);
module_exit(softgpu_exit);
MODULE_DESCRIPTION("A software GPU that stands in for nvidia.ko");
MODULE_LICENSE("Dual MIT/GPL");
