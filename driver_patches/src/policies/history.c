// SPDX-License-Identifier: MIT
#include "policy.h"

#define EMPTY 0

void uvmctl_history_add(struct uvmctl_history *history, uint16_t utlb)
{
    history->words[1] = history->words[1] << 8 | history->words[0] >> 56;
    history->words[0] = history->words[0] << 8 | (utlb % UVMCTL_UTLBS_TOLD_APART + 1);
}

uint8_t uvmctl_sharing_degree(const struct uvmctl_history *history)
{
    uint64_t seen[4] = {1 << EMPTY};
    uint8_t degree = 0, i;

    for (i = 0; i < UVMCTL_HISTORY; i++) {
        uint8_t entry = history->words[i / 8] >> i % 8 * 8;

        degree += !(seen[entry / 64] >> entry % 64 & 1);
        seen[entry / 64] |= 1ULL << entry % 64;
    }
    return degree;
}
