// SPDX-License-Identifier: MIT
/* Turns a warp's rows into its next instruction. */
#include "cores.h"

/* Shared among the live lanes: 128 B each in a full warp, and a page for a lone one. */
#define INSTRUCTION_BYTES 4096

/* A row's later touches go with it as far as idle lanes allow, up to this many times as much. */
#define UNROLL 4

/* Returns false once the lane has finished its row. */
static bool advance(struct lane *lane, u32 bytes)
{
    lane->byte += bytes;
    if (lane->byte < lane->row->bytes)
        return true;
    lane->byte = 0;
    return ++lane->touch < lane->row->count;
}

/*
 * While nothing hinders the warp, the rest of a page that a lane is already on goes in one
 * request, which stands for several instructions. That only saves the emulator's time.
 */
static u32 add_request(struct warp *warp, const struct lane *lane, u32 share)
{
    const struct softgpu_row *row = lane->row;
    u64 offset = row->offset + lane->touch * row->stride + lane->byte;
    u32 in_page = offset % PAGE_SIZE;
    u32 bytes = min_t(u64, row->bytes - lane->byte, PAGE_SIZE - in_page);
    bool same_page = lane->byte ? in_page : lane->touch && row->stride <= in_page;

    if (bytes > share && same_page && warp->unhindered)
        warp->rounds = max(warp->rounds, DIV_ROUND_UP(bytes, share));
    else
        bytes = min(bytes, share);
    warp->requests[warp->request_count++] = (struct request){row, offset, bytes, !same_page};
    return bytes;
}

void softgpu_warp_decode(struct warp *warp)
{
    u32 lanes = roundup_pow_of_two(hweight32(warp->live));
    u32 share = INSTRUCTION_BYTES / lanes, window = WARP_LANES / lanes, left;

    warp->request_count = warp->tried = warp->faulting = 0;
    warp->done_ps = warp->compute_ps = 0;
    warp->rounds = 1;
    for (left = warp->live; left; left &= left - 1) {
        struct lane *lane = &warp->lanes[__ffs(left)];
        u32 requests = 0, total = 0;
        bool more;

        do {
            u32 bytes = add_request(warp, lane, share);

            total += bytes;
            more = advance(lane, bytes);
        } while (more && !lane->byte && ++requests < window && total < UNROLL * share);
        if (more)
            continue;

        warp->compute_ps = max(warp->compute_ps, lane->row->compute_ns * PS_PER_NS);
        lane->touch = 0;
        if (++lane->row == lane->end)
            warp->live &= ~BIT(__ffs(left));
    }
}
