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

#ifdef UVMCTL_HAS_INTEGRATED_GPUS
#define uvmctl_is_integrated(uvm_gpu) ((uvm_gpu)->parent->is_integrated_gpu)
#else
#define uvmctl_is_integrated(uvm_gpu) false
#endif

#ifdef UVMCTL_HAS_CONFIDENTIAL_FLAG
#define uvmctl_is_confidential(uvm_gpu)                                                            \
    ((uvm_gpu)->parent->rm_info.gpuConfComputeCaps.bConfComputingEnabled)
#else
#define uvmctl_is_confidential(uvm_gpu)                                                            \
    ((uvm_gpu)->parent->rm_info.gpuConfComputeCaps.mode != UVM_GPU_CONF_COMPUTE_MODE_NONE)
#endif

#ifdef UVMCTL_HAS_GPUS_WITHOUT_FAULTS
#define uvmctl_can_fault(uvm_gpu) ((uvm_gpu)->parent->replayable_faults_supported)
#else
#define uvmctl_can_fault(uvm_gpu) true
#endif

#ifdef UVMCTL_HAS_GPU_BY_VA_SPACE
#define uvmctl_gpu_by_id(va_space, id) uvm_va_space_get_gpu(va_space, id)
#else
#define uvmctl_gpu_by_id(va_space, id) uvm_gpu_get(id)
#endif

/* Before 560 a VA space could use only one instance of a GPU, and the result may be another's. */
#ifdef UVMCTL_HAS_GPU_VA_SPACE_BY_PARENT
#define uvmctl_gpu_va_space(va_space, uvm_gpu)                                                     \
    uvm_gpu_va_space_get_by_parent_gpu(va_space, (uvm_gpu)->parent)
#else
#define uvmctl_gpu_va_space(va_space, uvm_gpu) uvm_gpu_va_space_get(va_space, uvm_gpu)
#endif

#ifdef UVMCTL_HAS_GPU_IN_FAULT
#define uvmctl_fault_is_on(fault, uvm_gpu) ((fault)->gpu == (uvm_gpu))
#else
#define uvmctl_fault_is_on(fault, uvm_gpu) true
#endif

/* Of a managed block or range, under its VA space's lock. */
#ifdef UVMCTL_HAS_MANAGED_RANGE
#define uvmctl_hints(va_block) (&(va_block)->managed_range->policy)
#define uvmctl_range(va_block) (&(va_block)->managed_range->va_range)
#define uvmctl_as_managed(range) uvm_va_range_to_managed(range)
#else
#define uvmctl_hints(va_block) uvm_va_range_get_policy((va_block)->va_range)
#define uvmctl_range(va_block) ((va_block)->va_range)
#define uvmctl_as_managed(range) (range)
#endif
#define uvmctl_range_start(va_block) (uvmctl_range(va_block)->node.start)
#define uvmctl_range_end(va_block) (uvmctl_range(va_block)->node.end)

#ifdef UVMCTL_HAS_FAULT_BUFFER_INFO
#define UVMCTL_FAULT_BUFFER fault_buffer_info
#else
#define UVMCTL_FAULT_BUFFER fault_buffer
#endif
#define uvmctl_replayable(parent) (&(parent)->UVMCTL_FAULT_BUFFER.replayable)
#define uvmctl_batch_size(parent) ((parent)->UVMCTL_FAULT_BUFFER.max_batch_size)
#define uvmctl_batch_parent(batch)                                                                 \
    container_of(batch, uvm_parent_gpu_t, UVMCTL_FAULT_BUFFER.replayable.batch_service_context)

/* A perf-event callback, and the VA space of its event. From 580 a migration may have no block. */
#ifdef UVMCTL_HAS_VA_SPACE_IN_CALLBACK
#define UVMCTL_CALLBACK(name)                                                                      \
    void name(uvm_va_space_t *event_space, uvm_perf_event_t id, uvm_perf_event_data_t *data)
#define UVMCTL_FAULT_SPACE event_space
#define UVMCTL_MIGRATION_SPACE event_space
#else
#define UVMCTL_CALLBACK(name) void name(uvm_perf_event_t id, uvm_perf_event_data_t *data)
#define UVMCTL_FAULT_SPACE (data->fault.space)
#define UVMCTL_MIGRATION_SPACE uvm_va_block_get_va_space(data->migration.block)
#endif

/* From 580 an application can discard pages. The first is under the block's lock. */
#ifdef UVMCTL_HAS_DISCARD
#define uvmctl_has_discarded_pages(va_block) (!uvm_page_mask_empty(&(va_block)->discarded_pages))
#define uvmctl_first_discarded(pmm)                                                                \
    list_first_entry_or_null(uvmctl_chunks(pmm, discarded, DISCARDED), uvm_gpu_chunk_t, list)
#else
#define uvmctl_has_discarded_pages(va_block) false
#define uvmctl_first_discarded(pmm) ((uvm_gpu_chunk_t *)NULL)
#endif

/* PMM's lists of root chunks, under its list lock. */
#ifdef UVMCTL_HAS_LIST_ARRAY
#define uvmctl_chunks(pmm, name, NAME) (&(pmm)->root_chunks.alloc_list[UVM_PMM_ALLOC_LIST_##NAME])
#else
#define uvmctl_chunks(pmm, name, NAME) (&(pmm)->root_chunks.va_block_##name)
#endif
#define uvmctl_used_chunks(pmm) uvmctl_chunks(pmm, used, USED)
#define uvmctl_unused_chunks(pmm) uvmctl_chunks(pmm, unused, UNUSED)

#ifdef UVMCTL_HAS_USER_MEMORY_TYPES
#define uvmctl_is_user_chunk(chunk) uvm_pmm_gpu_memory_type_is_user((chunk)->type)
#else
#define uvmctl_is_user_chunk(chunk) uvm_gpu_chunk_is_user(chunk)
#endif

/* In a bottom half only: removing an instance clears its bit, then waits for the bottom half. */
#define uvmctl_for_each_instance(index, parent)                                                    \
    for_each_set_bit(index, (parent)->valid_gpus, ARRAY_SIZE((parent)->gpus))

#endif
