/* SPDX-License-Identifier: MIT */
/* The differences between driver releases, chosen by the probes in uvmctl.Kbuild. */
#ifndef UVMCTL_COMPAT_H
#define UVMCTL_COMPAT_H

#include "uvm_api.h"
#include "uvm_global.h"
#include "uvm_gpu.h"
#include "uvm_va_block.h"
#include "uvm_va_range.h"
#include "uvm_va_space.h"

/* Before 550 a GPU's id was its parent's, and MIG instances had a global id besides. */
#ifdef UVMCTL_HAS_GLOBAL_GPU_ID
#define UVMCTL_MAX_GPUS UVM_GLOBAL_ID_MAX_GPUS
#define uvmctl_gpu_index(uvm_gpu) uvm_global_id_gpu_index((uvm_gpu)->global_id)
#else
#define UVMCTL_MAX_GPUS UVM_ID_MAX_GPUS
#define uvmctl_gpu_index(uvm_gpu) uvm_id_gpu_index((uvm_gpu)->id)
#endif

/* 550 tracks CPU residency by NUMA node. */
#ifdef UVMCTL_HAS_NUMA_RESIDENCY
#define uvmctl_resident_pages(va_block, id)                                                        \
    uvm_va_block_resident_mask_get(va_block, id, NUMA_NO_NODE)
#else
#define uvmctl_resident_pages(va_block, id) uvm_va_block_resident_mask_get(va_block, id)
#endif

#ifdef UVMCTL_HAS_PARENT_IS_COHERENT
#define uvmctl_is_coherent(uvm_gpu) uvm_parent_gpu_is_coherent((uvm_gpu)->parent)
#else
#define uvmctl_is_coherent(uvm_gpu) uvm_gpu_is_coherent((uvm_gpu)->parent)
#endif

#define uvmctl_is_confidential(uvm_gpu)                                                            \
    ((uvm_gpu)->parent->rm_info.gpuConfComputeCaps.mode != UVM_GPU_CONF_COMPUTE_MODE_NONE)

/* Of a managed block, under its VA space's lock. */
#define uvmctl_hints(va_block) uvm_va_range_get_policy((va_block)->va_range)
#define uvmctl_range_start(va_block) ((va_block)->va_range->node.start)
#define uvmctl_range_end(va_block) ((va_block)->va_range->node.end)

#define uvmctl_replayable(parent) (&(parent)->fault_buffer_info.replayable)
#define uvmctl_batch_size(parent) ((parent)->fault_buffer_info.max_batch_size)
#define uvmctl_batch_parent(batch)                                                                 \
    container_of(batch, uvm_parent_gpu_t, fault_buffer_info.replayable.batch_service_context)

/* In a bottom half only: removing an instance clears its bit, then waits for the bottom half. */
#define uvmctl_for_each_instance(index, parent)                                                    \
    for_each_set_bit(index, (parent)->valid_gpus, ARRAY_SIZE((parent)->gpus))

#endif
