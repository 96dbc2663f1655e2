// SPDX-License-Identifier: MIT
/* The modelled clock: moves from one event to the next, whenever no actor can run. */
#include <linux/delay.h>
#include <linux/kthread.h>

#include "softgpu.h"

struct sleeper {
    struct list_head link;
    struct task_struct *task;
    u64 until_ps;
    enum softgpu_wake wake;
};

static LIST_HEAD(sleepers);
static struct task_struct *engine;

void softgpu_set_clock(u64 ps)
{
    WRITE_ONCE(softgpu.now_ps, max(softgpu.now_ps, ps));
}

/* Wakes those whose time or reason has come, and lowers *next_ps to the next one's time. */
static bool wake_sleepers(enum softgpu_wake reason, u64 *next_ps)
{
    struct sleeper *sleeper, *next;
    bool woke = false;

    list_for_each_entry_safe(sleeper, next, &sleepers, link) {
        if (sleeper->until_ps > softgpu.now_ps && !(reason && sleeper->wake == reason)) {
            *next_ps = min(*next_ps, sleeper->until_ps);
            continue;
        }
        list_del_init(&sleeper->link);
        if (sleeper->task != current)
            wake_up_process(sleeper->task);
        woke = true;
    }
    return woke;
}

/* Does what is due now, or else moves the clock. Returns false if it could do neither. */
static bool step(bool may_interrupt)
{
    u64 releases = softgpu.semaphores_released, next_ps, timer_ps = NEVER, interrupt_ps;
    bool woke, moved;

    next_ps = softgpu_channels_run();
    softgpu_faults_deliver();
    woke = wake_sleepers(softgpu.semaphores_released != releases ? SOFTGPU_WAKE_ON_SEMAPHORE : 0,
                         &next_ps);
    if (woke || softgpu_work_dispatch(&next_ps, &timer_ps))
        return true;

    interrupt_ps = softgpu_interrupt_time();
    if (interrupt_ps <= softgpu.now_ps) {
        if (may_interrupt)
            softgpu_interrupt();
        return may_interrupt;
    }
    next_ps = min(next_ps, interrupt_ps);

    /* Such an actor waits for the guest's kernel, which must not cost it modelled time. */
    if (next_ps == NEVER && softgpu_others_are_blocked())
        return false;

    /* The driver's timers alone do not move the clock, so it stands still between launches. */
    if ((next_ps == NEVER || softgpu_cores_busy()) && wake_sleepers(SOFTGPU_WAKE_ON_IDLE, &next_ps))
        return true;
    if (next_ps == NEVER && !softgpu_cores_busy())
        return false;
    moved = softgpu_cores_run(min(next_ps, timer_ps));
    WRITE_ONCE(softgpu.timer_register_ns, softgpu.now_ps / model.ps_per_driver_ns);
    return moved;
}

/* Drops softgpu.lock meanwhile. A sleeper moves the clock itself, which saves two switches. */
void softgpu_sleep_locked(u64 until_ps, enum softgpu_wake wake)
{
    struct sleeper sleeper = {.task = current, .until_ps = until_ps, .wake = wake};

    list_add_tail(&sleeper.link, &sleepers);
    while (!list_empty(&sleeper.link)) {
        bool moved = !softgpu_others_can_run() && step(false);

        if (!moved) {
            softgpu_engine_wake();
            set_current_state(TASK_IDLE);
        }
        mutex_unlock(&softgpu.lock);
        if (moved)
            cond_resched();
        else
            schedule();
        mutex_lock(&softgpu.lock);
    }
}

void softgpu_sleep(u64 ps, enum softgpu_wake wake)
{
    softgpu_pay();
    mutex_lock(&softgpu.lock);
    softgpu_sleep_locked(ps == NEVER ? NEVER : softgpu.now_ps + ps, wake);
    mutex_unlock(&softgpu.lock);
}

void softgpu_engine_wake(void)
{
    wake_up_process(engine);
}

/* Registers are plain memory, so an idle engine still polls while the driver has the GPU. */
static int run_engine(void *unused)
{
    while (!kthread_should_stop()) {
        bool busy;

        mutex_lock(&softgpu.lock);
        busy = softgpu_others_can_run() || step(true);
        if (!busy)
            set_current_state(TASK_IDLE);
        mutex_unlock(&softgpu.lock);
        if (busy)
            cond_resched();
        else
            schedule_timeout(READ_ONCE(softgpu.registered) ? 1 : HZ / 10);
    }
    return 0;
}

int softgpu_engine_start(void)
{
    engine = kthread_create(run_engine, NULL, "softgpu");
    if (IS_ERR(engine))
        return PTR_ERR(engine);
    kthread_bind(engine, softgpu_stage_cpu());
    wake_up_process(engine);
    return 0;
}

void softgpu_engine_stop(void)
{
    kthread_stop(engine);
}
