# Included by nvidia-uvm.Kbuild. Adds uvmctl's sources and probes the driver for compat.h.

UVMCTL_DIR := $(src)/nvidia-uvm/uvmctl
UVMCTL_SOURCES := $(patsubst $(src)/%,%,$(wildcard $(UVMCTL_DIR)/*.c $(UVMCTL_DIR)/policies/*.c))
NVIDIA_UVM_SOURCES += $(sort $(UVMCTL_SOURCES))

# uvmctl_probe(feature, regular expression, header)
uvmctl_probe = $(shell grep -qE '$(2)' $(src)/nvidia-uvm/$(3) && echo -DUVMCTL_HAS_$(1))

UVMCTL_CFLAGS := $(call uvmctl_probe,NUMA_RESIDENCY,uvm_va_block_resident_mask_get.*nid,uvm_va_block.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,GLOBAL_GPU_ID,uvm_global_gpu_id_t global_id,uvm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,PARENT_IS_COHERENT,uvm_parent_gpu_is_coherent,uvm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,GPU_VA_SPACE_BY_PARENT,uvm_gpu_va_space_get_by_parent_gpu,uvm_va_space.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,GPU_IN_FAULT,uvm_gpu_t \*gpu;,uvm_hal_types.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,GPU_BY_VA_SPACE,\*uvm_va_space_get_gpu\b,uvm_va_space.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,MANAGED_RANGE,\*managed_range;,uvm_va_block.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,FAULT_BUFFER_INFO, fault_buffer_info;,uvm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,USER_MEMORY_TYPES,uvm_pmm_gpu_memory_type_is_user,uvm_pmm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,CONFIDENTIAL_FLAG,bConfComputingEnabled,../common/inc/nv_uvm_types.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,INTEGRATED_GPUS,is_integrated_gpu;,uvm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,VA_SPACE_IN_CALLBACK,uvm_perf_event_callback_t..uvm_va_space_t,uvm_perf_events.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,DISCARD, discarded_pages;,uvm_va_block.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,LIST_ARRAY,UVM_PMM_ALLOC_LIST_COUNT,uvm_pmm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,GPUS_WITHOUT_FAULTS,replayable_faults_supported;,uvm_gpu.h)

$(foreach object,$(UVMCTL_SOURCES:.c=.o),$(eval CFLAGS_$(object) += -Werror $(UVMCTL_CFLAGS)))
# This file of NVIDIA's includes pmm_evict.h.
CFLAGS_nvidia-uvm/uvm_pmm_gpu.o += $(UVMCTL_CFLAGS)
