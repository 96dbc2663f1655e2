// SPDX-License-Identifier: MIT
#include "policy.h"

void uvmctl_history_add(struct uvmctl_history *history, uint16_t utlb)
{
    history->utlbs[history->next] = utlb;
    history->next = (history->next + 1) % UVMCTL_HISTORY;
    if (history->filled < UVMCTL_HISTORY)
        history->filled++;
}

uint8_t uvmctl_sharing_degree(const struct uvmctl_history *history)
{
    uint8_t degree = 0, i;

    for (i = 0; i < history->filled; i++) {
        uint8_t first = 0;

        while (history->utlbs[first] != history->utlbs[i])
            first++;
        degree += first == i;
    }
    return degree;
}
