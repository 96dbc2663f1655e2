// SPDX-License-Identifier: MIT
/* Which policy applies to whom. With no rule that matches, it is stock. */
#include <linux/cgroup.h>
#include <linux/nospec.h>

#include "state.h"

/* Bounds the walks up a process's parents and cgroups. */
#define MAX_DEPTH 64

struct rule {
    struct pid *pid; /* referenced, so that a recycled number never inherits the rule */
    struct uvmctl_rule request;
};

static DEFINE_SPINLOCK(lock);
static struct rule rules[UVMCTL_MAX_RULES];
static u32 rule_count, resets;
static char off_reason[sizeof_field(struct uvmctl_status, off_reason)];
struct uvmctl_shares uvmctl_shares;

static bool names_gpu(const struct uvmctl_rule *rule)
{
    return memchr_inv(rule->gpu, 0, sizeof(rule->gpu));
}

static bool is_leased(const struct rule *rule)
{
    return rule->request.flags & UVMCTL_RULE_LEASED;
}

/* Under RCU, like the next two. Returns MAX_DEPTH if the task does not descend from the pid. */
static u32 generations_below(struct task_struct *task, const struct pid *pid)
{
    u32 depth;

    for (depth = 0; task && task->pid && depth < MAX_DEPTH; depth++) {
        if (task_tgid(task) == pid)
            return depth;
        task = pid_alive(task) ? rcu_dereference(task->real_parent) : NULL;
    }
    return MAX_DEPTH;
}

static u32 levels_below(struct task_struct *task, u64 id)
{
#ifdef CONFIG_CGROUPS
    struct cgroup *cgroup = task ? task_dfl_cgroup(task) : NULL;
    u32 depth;

    for (depth = 0; cgroup && depth < MAX_DEPTH; depth++, cgroup = cgroup_parent(cgroup)) {
        if (cgroup_id(cgroup) == id)
            return depth;
    }
#endif
    return MAX_DEPTH;
}

/* Negative if it does not apply. A pid beats a cgroup, the nearer the farther, one GPU all. */
static int precision(const struct rule *rule, const struct uvmctl_process *process,
                     const struct uvmctl_gpu *gpu)
{
    const struct uvmctl_rule *request = &rule->request;
    u32 scope = 0, depth = 0;

    if (names_gpu(request) && memcmp(request->gpu, &gpu->uuid, sizeof(request->gpu)))
        return -1;
    if (rule->pid) {
        scope = 2;
        if (rule->pid != process->pid)
            depth = request->flags & UVMCTL_RULE_DESCENDANTS
                        ? generations_below(pid_task(process->pid, PIDTYPE_TGID), rule->pid)
                        : MAX_DEPTH;
    } else if (request->cgroup) {
        scope = 1;
        depth = levels_below(pid_task(process->pid, PIDTYPE_TGID), request->cgroup);
    }
    if (depth == MAX_DEPTH)
        return -1;
    /* Whatever the administrator has set for a job overrules the daemon. */
    if (scope && !is_leased(rule))
        scope += 2;
    return ((scope + 1) * MAX_DEPTH - depth) * 2 + names_gpu(request);
}

/* Under the GPU's lock. */
void uvmctl_rules_resolve(const struct uvmctl_process *process, const struct uvmctl_gpu *gpu,
                          struct uvmctl_setting *setting)
{
    int best = -1;
    u32 i;

    setting->policy = uvmctl_policies[0];
    setting->weight = UVMCTL_DEFAULT_WEIGHT;
    setting->protect_percent = 0;
    spin_lock(&lock);
    rcu_read_lock();
    for (i = 0; i < rule_count; i++) {
        const struct uvmctl_rule *request = &rules[i].request;
        int score = precision(&rules[i], process, gpu);

        if (score <= best)
            continue;
        best = score;
        setting->policy = uvmctl_policies[gpu->draining ? 0 : request->policy];
        setting->weight = request->weight;
        setting->protect_percent = request->protect_percent;
        memcpy(setting->values, request->values, sizeof(setting->values));
    }
    rcu_read_unlock();
    spin_unlock(&lock);
}

/* Under the lock, like the next. */
static void publish_shares(void)
{
    bool protects = false, weighs = false;
    u32 i;

    for (i = 0; i < rule_count; i++) {
        protects |= rules[i].request.protect_percent;
        weighs |= rules[i].request.weight != UVMCTL_DEFAULT_WEIGHT;
    }
    WRITE_ONCE(uvmctl_shares.in_use, protects || weighs);
    WRITE_ONCE(uvmctl_shares.weighted, weighs);
    WRITE_ONCE(uvmctl_shares.version, uvmctl_shares.version + 1);
}

/* Returns how many it removed. */
static u32 remove_if(bool (*doomed)(const struct rule *))
{
    u32 before = rule_count, i;

    for (i = rule_count; i--;) {
        if (doomed(&rules[i])) {
            put_pid(rules[i].pid);
            rules[i] = rules[--rule_count];
        }
    }
    if (rule_count < before)
        publish_shares();
    return before - rule_count;
}

static bool has_exited(const struct rule *rule)
{
    return rule->pid && !pid_has_task(rule->pid, PIDTYPE_TGID);
}

static bool always(const struct rule *rule)
{
    return true;
}

static bool has_same_scope(const struct rule *a, const struct rule *b)
{
    return a->pid == b->pid && a->request.cgroup == b->request.cgroup &&
           is_leased(a) == is_leased(b) &&
           !memcmp(a->request.gpu, b->request.gpu, sizeof(a->request.gpu));
}

static bool is_valid(const struct uvmctl_rule *request)
{
    const struct uvmctl_policy *policy;
    u32 i;

    if (request->policy >= uvmctl_policy_count || request->protect_percent > UVMCTL_MAX_PROTECT ||
        !request->weight || request->weight > UVMCTL_MAX_WEIGHT ||
        request->flags >= 2 * UVMCTL_RULE_REMOVE || (request->pid && request->cgroup) ||
        (!request->pid && request->flags & (UVMCTL_RULE_LEASED | UVMCTL_RULE_DESCENDANTS)))
        return false;
    policy = uvmctl_policies[array_index_nospec(request->policy, uvmctl_policy_count)];
    for (i = 0; i < policy->param_count; i++) {
        if (request->values[i] < policy->params[i].minimum ||
            request->values[i] > policy->params[i].maximum)
            return false;
    }
    return true;
}

/* Under the lock. Afterwards `rule` is the one to drop: the old one, none, or itself. */
static int store(struct rule *rule)
{
    u32 alike = 0, i;

    remove_if(has_exited);
    for (i = 0; i < rule_count && !has_same_scope(&rules[i], rule); i++)
        alike += is_leased(&rules[i]) == is_leased(rule);
    if (rule->request.flags & UVMCTL_RULE_REMOVE) {
        if (i < rule_count) {
            put_pid(rules[i].pid);
            rules[i] = rules[--rule_count];
        }
        return 0;
    }
    /* Half each, so that the daemon can never crowd the administrator out. */
    if (i == rule_count && alike == UVMCTL_MAX_RULES / 2)
        return -ENOSPC;
    if (i == rule_count)
        rules[rule_count++].pid = NULL;
    swap(rules[i], *rule);
    return 0;
}

/* Replaces the rule with the same scope, if there is one. On error nothing changes. */
int uvmctl_rules_set(const struct uvmctl_rule *request)
{
    struct rule rule = {.request = *request};
    int error;

    if (!is_valid(request))
        return -ERANGE;
    if (request->pid) {
        rule.pid = find_get_pid(request->pid);
        if (!rule.pid || has_exited(&rule)) {
            put_pid(rule.pid);
            return -ESRCH;
        }
    }
    spin_lock(&lock);
    error = store(&rule);
    publish_shares();
    spin_unlock(&lock);
    put_pid(rule.pid);
    if (error)
        return error;

    /* A drain disturbs every job, and the daemon sets a rule whenever any one of them starts. */
    if (request->flags & UVMCTL_RULE_LEASED)
        uvmctl_lease_renew();
    if (!(request->flags & UVMCTL_RULE_LEASED) || uvmctl_any_changed_policy())
        uvmctl_drain_start();
    return 0;
}

/* Leaves out rules for processes that the caller's namespace cannot see. */
void uvmctl_rules_get(struct uvmctl_status *status)
{
    u32 i;

    spin_lock(&lock);
    remove_if(has_exited);
    for (i = 0; i < rule_count; i++) {
        if (rules[i].pid && !pid_vnr(rules[i].pid))
            continue;
        status->rules[status->rule_count] = rules[i].request;
        status->rules[status->rule_count++].pid = pid_vnr(rules[i].pid);
    }
    strscpy(status->off_reason, off_reason, sizeof(status->off_reason));
    status->resets = resets;
    spin_unlock(&lock);
}

void uvmctl_rules_clear(const char *reason, ...)
{
    va_list arguments;

    va_start(arguments, reason);
    spin_lock(&lock);
    remove_if(always);
    resets++;
    vsnprintf(off_reason, sizeof(off_reason), reason, arguments);
    spin_unlock(&lock);
    va_end(arguments);
    uvmctl_drain_start();
}

static void end_lease(struct work_struct *unused)
{
    u32 removed;

    spin_lock(&lock);
    removed = remove_if(is_leased);
    if (removed)
        strscpy(off_reason, "the daemon stopped renewing its lease", sizeof(off_reason));
    spin_unlock(&lock);
    if (removed) {
        pr_warn("uvmctl: the daemon's lease ran out, and its %u rules are gone\n", removed);
        uvmctl_drain_start();
    }
}
static DECLARE_DELAYED_WORK(lease, end_lease);

void uvmctl_lease_renew(void)
{
    mod_delayed_work(system_long_wq, &lease, msecs_to_jiffies(UVMCTL_LEASE_MS));
}

void uvmctl_rules_exit(void)
{
    cancel_delayed_work_sync(&lease);
    uvmctl_rules_clear("the module is unloading");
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
