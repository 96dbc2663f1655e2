/* SPDX-License-Identifier: MIT */
/* What the patches call from NVIDIA's files. No hook can fail: at worst it leaves stock alone. */
#ifndef UVMCTL_HOOKS_H
#define UVMCTL_HOOKS_H

#include "uvm_gpu.h"

#include "abi.h"

void uvmctl_hook_init(void);
void uvmctl_hook_exit(void);

/* Under the global lock. Removal also follows a registration that failed before add_gpu. */
void uvmctl_hook_add_gpu(uvm_gpu_t *uvm_gpu);
void uvmctl_hook_remove_gpu(uvm_gpu_t *uvm_gpu);

/* Load and unload hold the VA space's write lock, stop holds none. A failed creation skips stop. */
void uvmctl_hook_load(uvm_va_space_t *va_space);
void uvmctl_hook_stop(uvm_va_space_t *va_space);
void uvmctl_hook_unload(uvm_va_space_t *va_space);

/* Under the fault service lock. Survey adds the VA space's read lock. */
void uvmctl_hook_consume(uvm_parent_gpu_t *parent, NvU32 get);
void uvmctl_hook_batch_begin(uvm_fault_service_batch_context_t *batch);
void uvmctl_hook_survey(uvm_gpu_t *uvm_gpu, uvm_va_block_t *va_block,
                        uvm_fault_service_batch_context_t *batch, NvU32 first_fault);
void uvmctl_hook_batch_end(uvm_fault_service_batch_context_t *batch);

/* Under the block's lock, and again on each allocation retry. */
void uvmctl_hook_place(uvm_gpu_t *uvm_gpu, uvm_va_block_t *va_block,
                       uvm_service_block_context_t *service);
void uvmctl_hook_prefetch(uvm_va_block_t *va_block, uvm_service_block_context_t *service,
                          uvm_processor_id_t destination);
void uvmctl_hook_serviced(uvm_gpu_t *uvm_gpu, uvm_va_block_t *va_block,
                          uvm_service_block_context_t *service, NV_STATUS status);

/* Under the block's lock, between an application's prefetch and its mappings. */
void uvmctl_hook_migrated(uvm_va_block_t *va_block, uvm_processor_id_t destination);

/* Victim holds PMM's list spinlock. Evicted holds the block's lock, but not its VA space's. */
void uvmctl_hook_victim(uvm_pmm_gpu_t *pmm);
void uvmctl_hook_evicted(uvm_gpu_t *uvm_gpu, uvm_va_block_t *va_block, uvm_gpu_root_chunk_t *root,
                         NV_STATUS status);

long uvmctl_ioctl(unsigned int command, unsigned long argument);

#define UVMCTL_HOOK_IOCTL(command, argument)                                                       \
    do {                                                                                           \
        if (_IOC_TYPE(command) == UVMCTL_IOCTL_TYPE)                                               \
            return uvmctl_ioctl(command, argument);                                                \
    } while (0)

/* Between evict.c and pmm_evict.h, which is compiled as part of uvm_pmm_gpu.c. */
typedef bool (*uvmctl_evictable_t)(uvm_pmm_gpu_t *pmm, uvm_gpu_chunk_t *root);
void uvmctl_order_victims(uvm_pmm_gpu_t *pmm, uvmctl_evictable_t evictable);
NvU32 uvmctl_pmm_free_chunks(uvm_pmm_gpu_t *pmm);
NvU32 uvmctl_pmm_unused_chunks(uvm_pmm_gpu_t *pmm);
NV_STATUS uvmctl_pmm_evict_one(uvm_pmm_gpu_t *pmm);

#endif
