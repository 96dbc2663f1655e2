// SPDX-License-Identifier: MIT
/* Attached to every tracepoint of the patched module: they all pass one record. */
int on_event(struct bpf_raw_tracepoint_args *context)
{
    struct uvmctl_event event;

    if (bpf_probe_read_kernel(&event, sizeof(event), (void *)context->args[0]))
        lost.atomic_increment(0);
    else
        handle(&event);
    return 0;
}
