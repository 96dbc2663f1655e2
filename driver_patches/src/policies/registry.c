// SPDX-License-Identifier: MIT
#include "policy.h"

static const struct uvmctl_policy stock = {
    .name = "stock",
    .help = "NVIDIA's own behaviour; uvmctl only observes",
};

const struct uvmctl_policy *const uvmctl_policies[] = {
    &stock,
    &uvmctl_policy_sharing,
    &uvmctl_policy_ariadne,
    &uvmctl_policy_adaptive,
};

const uint32_t uvmctl_policy_count = UVMCTL_LENGTH(uvmctl_policies);
