// SPDX-License-Identifier: MIT
/* The ring of replayable faults, and its interrupt. */
#include "softgpu.h"

#include "clc369.h"
#include "hwref/ampere/ga100/dev_fault.h"

#define RING_ENTRIES 8192 /* a power of two */
#define PACKET_WORDS (NVC369_BUF_SIZE / 4)

/* The driver sets GET's top bits to clear errors; on hardware they read back as zero. */
#define GET_INDEX(value) ((value) & GENMASK(19, 0))

/* NVIDIA wraps the bit ranges of packets, which span several words, in MW(). */
#undef MW
#define MW(range) range
#define SET(packet, field, value)                                                                  \
    ((packet)[FIELD_LOW(NVC369_BUF_ENTRY_##field) / 32] |=                                         \
     (u32)(value) << FIELD_LOW(NVC369_BUF_ENTRY_##field) % 32)

static u32 ring[RING_ENTRIES][PACKET_WORDS];
static u32 accounted; /* the index up to which the driver has paid for fetching */
static u64 arrival_ps = NEVER, interrupt_ps = NEVER;
static bool armed;

static struct {
    u32 get, put, info, pending, enable, disable, prefetch;
} registers;

static void write_packet(u64 instance, u32 sm, const struct softgpu_fault *fault)
{
    static const u8 access_types[] = {
        [SOFTGPU_READ] = NV_PFAULT_ACCESS_TYPE_VIRT_READ,
        [SOFTGPU_WRITE] = NV_PFAULT_ACCESS_TYPE_VIRT_WRITE,
        [SOFTGPU_ATOMIC] = NV_PFAULT_ACCESS_TYPE_VIRT_ATOMIC_STRONG,
    };
    u64 time_ns = fault->time_ps / model.ps_per_driver_ns;
    u32 packet[PACKET_WORDS] = {0};

    softgpu.counters.faults_raised++;
    if ((registers.put + 1) % RING_ENTRIES == GET_INDEX(READ_ONCE(registers.get))) {
        softgpu.counters.faults_overflowed++;
        return;
    }
    SET(packet, INST_LO, instance >> 12);
    SET(packet, INST_HI, instance >> 32);
    SET(packet, ADDR_LO, fault->address >> 12);
    SET(packet, ADDR_HI, fault->address >> 32);
    SET(packet, TIMESTAMP_LO, time_ns);
    SET(packet, TIMESTAMP_HI, time_ns >> 32);
    SET(packet, ENGINE_ID, NV_PFAULT_MMU_ENG_ID_GRAPHICS);
    SET(packet, FAULT_TYPE, fault->type);
    SET(packet, ACCESS_TYPE, access_types[fault->op]);
    SET(packet, MMU_CLIENT_TYPE, NV_PFAULT_MMU_CLIENT_TYPE_GPC);
    SET(packet, GPC_ID, sm / SMS_PER_GPC);
    /* Each T1 client has its own uTLB. Their numbers are contiguous only up to the eighth. */
    BUILD_BUG_ON(SMS_PER_GPC > 8);
    SET(packet, CLIENT, NV_PFAULT_CLIENT_GPC_T1_0 + sm % SMS_PER_GPC);
    SET(packet, REPLAYABLE_FAULT, 1);
    SET(packet, REPLAYABLE_FAULT_EN, 1);

    memcpy(ring[registers.put], packet, sizeof(packet));
    smp_wmb();
    SET(ring[registers.put], VALID, 1);
    smp_store_release(&registers.put, (registers.put + 1) % RING_ENTRIES);
}

/* Faults reach the ring one at a time, at the rate of the GPU's MMU. Writes those that have. */
void softgpu_faults_deliver(void)
{
    if (!softgpu_cores_have_faults()) {
        arrival_ps = NEVER;
        return;
    }
    if (arrival_ps == NEVER)
        arrival_ps = softgpu.now_ps + model.fault_interval_ps;
    while (arrival_ps <= softgpu.now_ps) {
        u64 instance;
        u32 sm;
        const struct softgpu_fault *fault = softgpu_cores_take_fault(&instance, &sm);

        write_packet(instance, sm, fault);
        arrival_ps = softgpu_cores_have_faults() ? arrival_ps + model.fault_interval_ps : NEVER;
    }
}

static u32 get_index(void)
{
    return GET_INDEX(READ_ONCE(registers.get));
}

/* What the driver has taken from the ring by the time of a replay, it flushed. */
void softgpu_faults_replayed(void)
{
    WRITE_ONCE(accounted, get_index());
    arrival_ps = NEVER;
}

u32 softgpu_faults_newly_fetched(void)
{
    u32 get = get_index();

    return (get - xchg(&accounted, get)) % RING_ENTRIES;
}

/*
 * Plain memory loses the order of the driver's enable and disable writes. So an enable arms the
 * interrupt, and only a top half that took it disarms it. Spurious calls are harmless.
 */
u64 softgpu_interrupt_time(void)
{
    bool pending = registers.put != get_index();

    if (READ_ONCE(registers.enable) && xchg(&registers.enable, 0))
        armed = true;
    if (!armed || !softgpu.top_half || (!pending && arrival_ps == NEVER))
        interrupt_ps = NEVER;
    else if (interrupt_ps == NEVER)
        interrupt_ps = (pending ? softgpu.now_ps : arrival_ps) + model.wake_ps;
    return interrupt_ps;
}

void softgpu_interrupt(void)
{
    armed = softgpu.top_half(&softgpu_uuid) != NV_OK;
    interrupt_ps = NEVER;
}

/* The driver reads GET back only when it resumes. */
void softgpu_fault_buffer_settle(void)
{
    WRITE_ONCE(registers.get, get_index());
}

NV_STATUS nvUvmInterfaceInitFaultInfo(uvmGpuDeviceHandle device, UvmGpuFaultInfo *info)
{
    memset(info, 0, sizeof(*info));
    info->replayable.pFaultBufferGet = &registers.get;
    info->replayable.pFaultBufferPut = &registers.put;
    info->replayable.pFaultBufferInfo = &registers.info;
    info->replayable.pPmcIntr = &registers.pending;
    info->replayable.pPmcIntrEnSet = &registers.enable;
    info->replayable.pPmcIntrEnClear = &registers.disable;
    info->replayable.pPrefetchCtrl = &registers.prefetch;
    info->replayable.replayableFaultMask = 1;
    info->replayable.bufferAddress = ring;
    info->replayable.bufferSize = sizeof(ring);
    info->nonReplayable.bufferSize = PAGE_SIZE;
    info->faultBufferHandle = 1;
    return NV_OK;
}
EXPORT_SYMBOL(nvUvmInterfaceInitFaultInfo);

NV_STATUS nvUvmInterfaceDestroyFaultInfo(uvmGpuDeviceHandle device, UvmGpuFaultInfo *info)
{
    mutex_lock(&softgpu.lock);
    memset(ring, 0, sizeof(ring));
    memset(&registers, 0, sizeof(registers));
    armed = false;
    softgpu_faults_replayed();
    mutex_unlock(&softgpu.lock);
    return NV_OK;
}
EXPORT_SYMBOL(nvUvmInterfaceDestroyFaultInfo);

NV_STATUS nvUvmInterfaceHasPendingNonReplayableFaults(UvmGpuFaultInfo *info, NvBool *pending)
{
    *pending = false;
    return NV_OK;
}
EXPORT_SYMBOL(nvUvmInterfaceHasPendingNonReplayableFaults);
