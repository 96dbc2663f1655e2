// SPDX-License-Identifier: MIT
/* Which policy applies to whom. With no rule that matches, it is stock. */
#include <linux/nospec.h>

#include "state.h"

struct rule {
    struct pid *pid; /* referenced, so that a recycled number never inherits the rule */
    struct uvmctl_rule request;
};

static DEFINE_SPINLOCK(lock);
static struct rule rules[UVMCTL_MAX_RULES];
static u32 rule_count;
static char off_reason[sizeof_field(struct uvmctl_status, off_reason)];

static bool names_gpu(const struct uvmctl_rule *rule)
{
    return memchr_inv(rule->gpu, 0, sizeof(rule->gpu));
}

/* Under the GPU's lock. */
void uvmctl_rules_resolve(const struct uvmctl_process *process, const struct uvmctl_gpu *gpu,
                          struct uvmctl_setting *setting)
{
    int best = -1;
    u32 i;

    setting->policy = uvmctl_policies[0];
    spin_lock(&lock);
    for (i = 0; i < rule_count && !gpu->draining; i++) {
        const struct uvmctl_rule *request = &rules[i].request;
        int precision = 2 * !!rules[i].pid + names_gpu(request);

        if (precision <= best || (rules[i].pid && rules[i].pid != process->pid) ||
            (names_gpu(request) && memcmp(request->gpu, &gpu->uuid, sizeof(request->gpu))))
            continue;
        best = precision;
        setting->policy = uvmctl_policies[request->policy];
        memcpy(setting->values, request->values, sizeof(setting->values));
    }
    spin_unlock(&lock);
}

static void remove_rule(u32 index)
{
    put_pid(rules[index].pid);
    rules[index] = rules[--rule_count];
}

static bool has_exited(struct pid *pid)
{
    return pid && !pid_has_task(pid, PIDTYPE_TGID);
}

static void forget_exited(void)
{
    u32 i;

    for (i = rule_count; i--;) {
        if (has_exited(rules[i].pid))
            remove_rule(i);
    }
}

static bool is_valid(const struct uvmctl_rule *request)
{
    const struct uvmctl_policy *policy;
    u32 i;

    if (request->policy >= uvmctl_policy_count)
        return false;
    policy = uvmctl_policies[array_index_nospec(request->policy, uvmctl_policy_count)];
    for (i = 0; i < policy->param_count; i++) {
        if (request->values[i] < policy->params[i].minimum ||
            request->values[i] > policy->params[i].maximum)
            return false;
    }
    return true;
}

/* Replaces the rule with the same scope, if there is one. On error nothing changes. */
int uvmctl_rules_set(const struct uvmctl_rule *request)
{
    struct rule rule = {.request = *request};
    u32 i;

    if (!is_valid(request))
        return -ERANGE;
    if (request->pid) {
        rule.pid = find_get_pid(request->pid);
        if (!rule.pid || has_exited(rule.pid)) {
            put_pid(rule.pid);
            return -ESRCH;
        }
    }

    spin_lock(&lock);
    forget_exited();
    for (i = 0; i < rule_count; i++) {
        if (rules[i].pid == rule.pid &&
            !memcmp(rules[i].request.gpu, request->gpu, sizeof(request->gpu)))
            break;
    }
    /* Afterwards `rule` is the one to drop: the old one, none, or the new one if it did not fit. */
    if (i == rule_count && i < UVMCTL_MAX_RULES)
        rules[rule_count++].pid = NULL;
    if (i < UVMCTL_MAX_RULES)
        swap(rules[i], rule);
    spin_unlock(&lock);

    put_pid(rule.pid);
    if (i == UVMCTL_MAX_RULES)
        return -ENOSPC;
    uvmctl_drain_start();
    return 0;
}

/* Leaves out rules for processes that the caller's namespace cannot see. */
void uvmctl_rules_get(struct uvmctl_status *status)
{
    u32 i;

    spin_lock(&lock);
    forget_exited();
    for (i = 0; i < rule_count; i++) {
        if (rules[i].pid && !pid_vnr(rules[i].pid))
            continue;
        status->rules[status->rule_count] = rules[i].request;
        status->rules[status->rule_count++].pid = pid_vnr(rules[i].pid);
    }
    strscpy(status->off_reason, off_reason, sizeof(status->off_reason));
    spin_unlock(&lock);
}

void uvmctl_rules_clear(const char *reason, ...)
{
    va_list arguments;

    va_start(arguments, reason);
    spin_lock(&lock);
    while (rule_count)
        remove_rule(0);
    vsnprintf(off_reason, sizeof(off_reason), reason, arguments);
    spin_unlock(&lock);
    va_end(arguments);
    uvmctl_drain_start();
}

/*
 * Returns to stock if background work failed. Running short of memory is not a failure: any job
 * can cause that, and it must not switch the policy off for the others.
 */
void uvmctl_fall_back(const char *activity, NV_STATUS status)
{
    if (status == NV_OK || status == NV_ERR_NO_MEMORY || status == NV_ERR_IN_USE ||
        !READ_ONCE(rule_count))
        return;
    pr_warn("uvmctl: back to stock after error %#x while %s\n", status, activity);
    uvmctl_rules_clear("error %#x while %s", status, activity);
}
