/* SPDX-License-Identifier: MIT */
/* NVIDIA's interface and register headers, from the tree being tested. */
#ifndef SOFTGPU_NVIDIA_H
#define SOFTGPU_NVIDIA_H

#include <linux/pci.h>

/* Keeps out nv-linux.h, which needs the whole of NVIDIA's conftest. */
#define _NV_LINUX_H_
#include "nvtypes.h"
#include "nvmisc.h"
#include "nv_uvm_interface.h"

/* NVIDIA writes a bit field as `high:low`, which the conditional operator takes apart. */
#define FIELD_LOW(range) (0 ? range)
#define FIELD_MASK(range) GENMASK_ULL((1 ? range), (0 ? range))
#define FIELD_OF(value, range) (((u64)(value) & FIELD_MASK(range)) >> FIELD_LOW(range))

#endif
