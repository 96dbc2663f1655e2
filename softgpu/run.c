// SPDX-License-Identifier: MIT
/* Runs a stream as its process would, launch after launch, and times it. */
#include <linux/file.h>
#include <linux/uaccess.h>

#include "softgpu.h"

/* The driver's clock is brought to a multiple of this first, so that its rounding repeats. */
#define START_ALIGNMENT_NS SZ_1M

struct run {
    struct softgpu_client *client;
    struct softgpu_run_args args;
    struct file *uvm;
    u32 calls_made;
    u64 deadline_ps;
};

static bool row_is_valid(const struct softgpu_client *client, const struct softgpu_row *row)
{
    u64 end;

    return row->buffer < client->buffer_count && row->op <= SOFTGPU_ATOMIC &&
           row->thread < SOFTGPU_MAX_THREADS && row->cta >= SOFTGPU_HOST && row->bytes &&
           row->count && !check_mul_overflow(row->stride, (u64)row->count - 1, &end) &&
           !check_add_overflow(end, row->offset, &end) &&
           !check_add_overflow(end, row->bytes, &end) && end <= client->buffers[row->buffer].bytes;
}

static bool may_follow(const struct softgpu_row *row, const struct softgpu_row *previous)
{
    if (row->kernel != previous->kernel)
        return row->kernel > previous->kernel;
    if (row->cta != previous->cta)
        return row->cta > previous->cta;
    return row->cta == SOFTGPU_HOST || row->thread >= previous->thread;
}

static int copy_rows(const struct run *run, struct softgpu_row *rows)
{
    u32 i;

    if (copy_from_user(rows, u64_to_user_ptr(run->args.rows), run->args.row_count * sizeof(*rows)))
        return -EFAULT;
    for (i = 0; i < run->args.row_count; i++) {
        if (!row_is_valid(run->client, &rows[i]) || (i && !may_follow(&rows[i], &rows[i - 1])))
            return -EINVAL;
    }
    return 0;
}

static int check_deadline(const struct run *run)
{
    softgpu_pay();
    return READ_ONCE(softgpu.now_ps) >= run->deadline_ps ? -ETIME : 0;
}

static int make_calls(struct run *run, u32 kernel)
{
    struct softgpu_call __user *calls = u64_to_user_ptr(run->args.calls);
    struct softgpu_call call;
    int error = 0;

    for (; !error && run->calls_made < run->args.call_count; run->calls_made++) {
        if (copy_from_user(&call, &calls[run->calls_made], sizeof(call)))
            return -EFAULT;
        if (call.kernel > kernel)
            break;
        error = run->uvm->f_op->unlocked_ioctl(run->uvm, call.command, call.argument)
                    ?: check_deadline(run);
    }
    return error;
}

/* A launch's time includes the calls made for it. */
static int launch(struct run *run, const struct softgpu_row *rows, u32 count)
{
    u64 __user *times = u64_to_user_ptr(run->args.kernel_ps);
    u64 start_ps = READ_ONCE(softgpu.now_ps);

    return make_calls(run, rows->kernel)
               ?: softgpu_launch(run->client, rows, count, run->deadline_ps)
               ?: put_user(READ_ONCE(softgpu.now_ps) - start_ps, &times[run->args.launches++]);
}

static int run_rows(struct run *run, const struct softgpu_row *row)
{
    const struct softgpu_row *end = row + run->args.row_count, *next;
    int error = 0;

    for (; !error && row < end; row = next) {
        bool on_host = row->cta == SOFTGPU_HOST;

        next = row;
        while (next < end && next->kernel == row->kernel && (next->cta == SOFTGPU_HOST) == on_host)
            next++;
        error = check_deadline(run)
                    ?: on_host ? softgpu_run_on_host(run->client, row, next - row)
                               : launch(run, row, next - row);
    }
    return error;
}

/* Under softgpu.lock. */
static void drain(u64 not_before_ps)
{
    softgpu_sleep_locked(not_before_ps, SOFTGPU_WAKE_ON_TIME);
    softgpu_sleep_locked(NEVER, SOFTGPU_WAKE_ON_IDLE);
}

static int time_rows(struct run *run, const struct softgpu_row *rows)
{
    u64 alignment_ps = START_ALIGNMENT_NS * model.ps_per_driver_ns, start_ps, host_cpu_ps;
    int error;

    mutex_lock(&softgpu.lock);
    drain(0);
    if (!softgpu_cores_busy())
        softgpu_sleep_locked(roundup(softgpu.now_ps + 1, alignment_ps), SOFTGPU_WAKE_ON_TIME);
    start_ps = softgpu.now_ps;
    host_cpu_ps = softgpu.host_cpu_ps;
    mutex_unlock(&softgpu.lock);

    run->deadline_ps = run->args.cap_ps ? start_ps + run->args.cap_ps : NEVER;
    error = run_rows(run, rows);
    run->args.truncated = error == -ETIME;

    softgpu_pay();
    mutex_lock(&softgpu.lock);
    drain(softgpu_link_free_ps());
    run->args.time_ps = softgpu.now_ps - start_ps;
    run->args.host_cpu_ps = softgpu.host_cpu_ps - host_cpu_ps;
    mutex_unlock(&softgpu.lock);
    return run->args.truncated ? 0 : error;
}

static int run_as_actor(struct run *run, const struct softgpu_row *rows)
{
    cpumask_var_t allowed;
    int error;

    if (!alloc_cpumask_var(&allowed, GFP_KERNEL))
        return -ENOMEM;
    cpumask_copy(allowed, current->cpus_ptr);
    softgpu_actor_add(current);
    error = time_rows(run, rows);
    softgpu_actor_remove(current);
    set_cpus_allowed_ptr(current, allowed);
    free_cpumask_var(allowed);
    return error;
}

int softgpu_run(struct softgpu_client *client, struct softgpu_run_args __user *argument)
{
    struct run run = {.client = client};
    struct softgpu_row *rows;
    int error;

    if (copy_from_user(&run.args, argument, sizeof(run.args)))
        return -EFAULT;
    if (!run.args.row_count || run.args.row_count > SOFTGPU_MAX_ROWS)
        return -EINVAL;
    run.args.launches = 0;
    run.uvm = fget(run.args.uvm_descriptor);
    if (!run.uvm)
        return -EBADF;

    rows = vmalloc(run.args.row_count * sizeof(*rows));
    if (!run.uvm->f_op->unlocked_ioctl)
        error = -EBADF;
    else
        error = rows ? copy_rows(&run, rows) ?: run_as_actor(&run, rows) : -ENOMEM;
    vfree(rows);
    fput(run.uvm);
    return error ?: copy_to_user(argument, &run.args, sizeof(run.args)) ? -EFAULT : 0;
}
