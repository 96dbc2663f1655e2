// SPDX-License-Identifier: MIT
/* Video memory, and the allocator (PMA) from which UVM takes it 2 MiB at a time. */
#include "softgpu.h"

#define FRAME_ORDER (21 - PAGE_SHIFT)
#define POISON 0xdeadf7eedeadf7eeULL

static void **frames;
static ulong frame_count;

/* The fault path allocates here, so it must not wait for the engine. */
static DEFINE_SPINLOCK(pma_lock);
static ulong *allocated;
static UvmPmaStatistics statistics;

static void set_free_frames(u64 count)
{
    statistics.numFreePages2m = count;
    statistics.numFreePages64k = count * (SZ_2M / SZ_64K);
}

int softgpu_memory_init(u64 bytes)
{
    ulong wanted = bytes / SZ_2M;

    frames = kvcalloc(wanted, sizeof(*frames), GFP_KERNEL);
    allocated = bitmap_zalloc(wanted, GFP_KERNEL);
    while (frames && allocated && frame_count < wanted) {
        frames[frame_count] = (void *)__get_free_pages(GFP_KERNEL | __GFP_NOWARN, FRAME_ORDER);
        if (!frames[frame_count])
            break;
        frame_count++;
    }
    statistics.numPages2m = frame_count;
    set_free_frames(frame_count);
    if (frame_count == wanted)
        return 0;

    softgpu_memory_exit();
    return -ENOMEM;
}

void softgpu_memory_exit(void)
{
    if (statistics.numFreePages2m != frame_count)
        softgpu_error("the driver leaked %llu frames", frame_count - statistics.numFreePages2m);
    while (frame_count)
        free_pages((ulong)frames[--frame_count], FRAME_ORDER);
    kvfree(frames);
    bitmap_free(allocated);
}

u64 softgpu_memory_bytes(void)
{
    return (u64)frame_count * SZ_2M;
}

/* The guest has no IOMMU, so a host address is a physical one. */
bool softgpu_physical(bool in_host, u64 address, struct softgpu_span *span)
{
    if (in_host ? !pfn_valid(PHYS_PFN(address)) : address >= softgpu_memory_bytes())
        return false;

    span->data = in_host ? phys_to_virt(address) : frames[address / SZ_2M] + address % SZ_2M;
    span->bytes = SZ_2M - address % SZ_2M;
    span->in_host = in_host;
    return true;
}

NV_STATUS nvUvmInterfaceGetPmaObject(uvmGpuDeviceHandle device, void **pma,
                                     const UvmPmaStatistics **stats)
{
    *pma = &statistics;
    *stats = &statistics;
    return NV_OK;
}
EXPORT_SYMBOL(nvUvmInterfaceGetPmaObject);

NV_STATUS nvUvmInterfacePmaAllocPages(void *pma, NvLength count, NvU64 page_size,
                                      UvmPmaAllocationOptions *options, NvU64 *pages)
{
    ulong frame = 0;
    NvLength i;

    if (page_size != SZ_2M ||
        (options->flags & (UVM_PMA_ALLOCATE_CONTIGUOUS | UVM_PMA_ALLOCATE_SPECIFY_ADDRESS_RANGE)))
        return NV_ERR_NOT_SUPPORTED;

    spin_lock(&pma_lock);
    if (count > statistics.numFreePages2m)
        count = options->flags & UVM_PMA_ALLOCATE_ALLOW_PARTIAL ? statistics.numFreePages2m : 0;
    for (i = 0; i < count; i++) {
        frame = find_next_zero_bit(allocated, frame_count, frame);
        __set_bit(frame, allocated);
        pages[i] = (u64)frame * SZ_2M;
    }
    set_free_frames(statistics.numFreePages2m - count);
    spin_unlock(&pma_lock);

    options->numPagesAllocated = count;
    options->resultFlags = 0; /* freed frames are not scrubbed */
    return count ? NV_OK : NV_ERR_NO_MEMORY;
}
EXPORT_SYMBOL(nvUvmInterfacePmaAllocPages);

/* Whoever still reads a freed frame then reads wrong bytes. */
static void poison(u64 *frame)
{
    u32 word;

    if (!model.tags_only)
        memset64(frame, POISON, SZ_2M / 8);
    for (word = 0; word < SZ_2M / 8; word += PAGE_SIZE / 8)
        frame[word] = POISON;
}

void nvUvmInterfacePmaFreePages(void *pma, NvU64 *pages, NvLength count, NvU64 page_size,
                                NvU32 flags)
{
    NvLength i;

    spin_lock(&pma_lock);
    for (i = 0; i < count; i++) {
        if (pages[i] < softgpu_memory_bytes() &&
            __test_and_clear_bit(pages[i] / SZ_2M, allocated)) {
            poison(frames[pages[i] / SZ_2M]);
            set_free_frames(statistics.numFreePages2m + 1);
        } else {
            softgpu_error("the driver freed frame %#llx, which it does not own", pages[i]);
        }
    }
    spin_unlock(&pma_lock);
}
EXPORT_SYMBOL(nvUvmInterfacePmaFreePages);
