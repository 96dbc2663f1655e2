// SPDX-License-Identifier: MIT
#include "build_id.h"
#include "state.h"

struct workqueue_struct *uvmctl_workqueue;
atomic64_t uvmctl_totals[UVMCTL_COUNTER_COUNT];

/* The installer reads the first from the file, and the second from the loaded module. */
MODULE_INFO(uvmctl_build_id, UVMCTL_BUILD_ID);

static int show_build_id(char *page, const struct kernel_param *unused)
{
    return sprintf(page, "%s\n", UVMCTL_BUILD_ID);
}

static int refuse(const char *text, const struct kernel_param *unused)
{
    return -EPERM;
}
module_param_call(uvmctl_build_id, refuse, show_build_id, NULL, 0444);

void uvmctl_hook_init(void)
{
    /* Unbound, so that the workers run beside the bottom half instead of behind it. */
    uvmctl_workqueue = alloc_workqueue("uvmctl", WQ_UNBOUND | WQ_HIGHPRI, 0);
    if (!uvmctl_workqueue) {
        pr_warn("uvmctl: out of memory; the driver stays stock\n");
        return;
    }
    uvmctl_events_init();
    uvmctl_debugfs_init();
}

/* Also runs when the driver fails to load, perhaps before uvmctl_hook_init. */
void uvmctl_hook_exit(void)
{
    if (!uvmctl_workqueue)
        return;
    uvmctl_debugfs_exit();
    uvmctl_rules_exit();
    destroy_workqueue(uvmctl_workqueue);
    uvmctl_gpus_exit();
}
