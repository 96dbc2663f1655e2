// SPDX-License-Identifier: MIT
/* /dev/softgpu. Each open file is one client, with its own buffers. */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/uaccess.h>

#include "softgpu.h"

static int device_open(struct inode *inode, struct file *file)
{
    static atomic_t clients_made;
    struct softgpu_client *client = kvzalloc(sizeof(*client), GFP_KERNEL);

    if (!client)
        return -ENOMEM;
    mutex_init(&client->lock);
    client->id = atomic_inc_return(&clients_made);
    file->private_data = client;
    return 0;
}

static int device_release(struct inode *inode, struct file *file)
{
    softgpu_buffers_destroy(file->private_data);
    kvfree(file->private_data);
    return 0;
}

static int get_info(struct softgpu_client *client, void __user *argument)
{
    struct softgpu_info info = {.memory_bytes = softgpu_memory_bytes(), .client = client->id};

    memcpy(info.uuid, &softgpu_uuid, sizeof(info.uuid));
    mutex_lock(&softgpu.lock);
    info.client_faults_raised = client->faults_raised;
    info.counters = softgpu.counters;
    mutex_unlock(&softgpu.lock);
    return copy_to_user(argument, &info, sizeof(info)) ? -EFAULT : 0;
}

static int add_buffer(struct softgpu_client *client, void __user *argument)
{
    struct softgpu_buffer_args args;

    if (copy_from_user(&args, argument, sizeof(args)))
        return -EFAULT;
    if (!args.bytes || !PAGE_ALIGNED(args.address | args.bytes) ||
        client->buffer_count == SOFTGPU_MAX_BUFFERS)
        return -EINVAL;
    return softgpu_buffer_create(client, args.address, args.bytes);
}

static bool row_is_valid(const struct softgpu_client *client, const struct softgpu_row *row)
{
    u64 end;

    return row->buffer < client->buffer_count && row->op <= SOFTGPU_ATOMIC &&
           row->thread < SOFTGPU_MAX_THREADS && row->bytes && row->count &&
           !check_mul_overflow(row->stride, (u64)row->count - 1, &end) &&
           !check_add_overflow(end, row->offset, &end) &&
           !check_add_overflow(end, row->bytes, &end) && end <= client->buffers[row->buffer].bytes;
}

static bool rows_are_valid(const struct softgpu_client *client, const struct softgpu_row *rows,
                           const struct softgpu_run_args *args)
{
    u64 previous = 0;
    u32 i;

    for (i = 0; i < args->row_count; i++) {
        u64 thread = (u64)rows[i].cta * SOFTGPU_MAX_THREADS + rows[i].thread;

        if (!row_is_valid(client, &rows[i]) || (!args->on_host && thread < previous))
            return false;
        previous = thread;
    }
    return true;
}

static int run(struct softgpu_client *client, void __user *argument)
{
    struct softgpu_run_args args;
    struct softgpu_row *rows;
    size_t bytes;
    int error;

    if (copy_from_user(&args, argument, sizeof(args)))
        return -EFAULT;
    if (!args.row_count || args.row_count > SOFTGPU_MAX_ROWS)
        return -EINVAL;

    bytes = args.row_count * sizeof(*rows);
    rows = vmalloc(bytes);
    if (!rows)
        error = -ENOMEM;
    else if (copy_from_user(rows, u64_to_user_ptr(args.rows), bytes))
        error = -EFAULT;
    else if (!rows_are_valid(client, rows, &args))
        error = -EINVAL;
    else
        error = (args.on_host ? softgpu_run_on_host : softgpu_launch)(client, rows, args.row_count);
    vfree(rows);
    return error;
}

static long device_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
    struct softgpu_client *client = file->private_data;
    int error = -ENOTTY;

    if (command == SOFTGPU_INFO)
        return get_info(client, (void __user *)argument);

    if (mutex_lock_interruptible(&client->lock))
        return -EINTR;
    if (command == SOFTGPU_ADD_BUFFER)
        error = add_buffer(client, (void __user *)argument);
    else if (command == SOFTGPU_RUN)
        error = run(client, (void __user *)argument);
    mutex_unlock(&client->lock);
    return error;
}

static const struct file_operations operations = {
    .owner = THIS_MODULE,
    .open = device_open,
    .release = device_release,
    .unlocked_ioctl = device_ioctl,
};

struct miscdevice softgpu_device = {
    .minor = MISC_DYNAMIC_MINOR,
    .name = "softgpu",
    .fops = &operations,
    .mode = 0666,
};
