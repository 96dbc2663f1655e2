# Included by nvidia-uvm.Kbuild. Adds uvmctl's sources and probes the driver for compat.h.

UVMCTL_DIR := $(src)/nvidia-uvm/uvmctl
UVMCTL_SOURCES := $(patsubst $(src)/%,%,$(wildcard $(UVMCTL_DIR)/*.c $(UVMCTL_DIR)/policies/*.c))
NVIDIA_UVM_SOURCES += $(sort $(UVMCTL_SOURCES))

# uvmctl_probe(feature, regular expression, header)
uvmctl_probe = $(shell grep -qE '$(2)' $(src)/nvidia-uvm/$(3) && echo -DUVMCTL_HAS_$(1))

UVMCTL_CFLAGS := -Werror
UVMCTL_CFLAGS += $(call uvmctl_probe,NUMA_RESIDENCY,uvm_va_block_resident_mask_get.*nid,uvm_va_block.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,GLOBAL_GPU_ID,uvm_global_gpu_id_t global_id,uvm_gpu.h)
UVMCTL_CFLAGS += $(call uvmctl_probe,PARENT_IS_COHERENT,uvm_parent_gpu_is_coherent,uvm_gpu.h)

$(foreach object,$(UVMCTL_SOURCES:.c=.o),$(eval CFLAGS_$(object) += $(UVMCTL_CFLAGS)))
