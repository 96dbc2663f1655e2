/* Runs a grid with a coroutine for each lane. A lane runs until it has to wait for the others. */
#include <stdbool.h>
#include <ucontext.h>

#include "lanes.h"

#define MAX_LANES 1024
#define STACK_BYTES 16384

typedef long long Word;
/* Surplus arguments are harmless, since the caller cleans the stack. */
typedef void Kernel(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);

struct place blockIdx, threadIdx;

static struct lane {
    ucontext_t context;
    bool finished;
    float offered;
    char stack[STACK_BYTES];
} lanes[MAX_LANES];
static ucontext_t scheduler;
static Kernel *kernel;
static const Word *arguments;

void __syncthreads(void)
{
    swapcontext(&lanes[threadIdx.x].context, &scheduler);
}

float __shfl_xor_sync(unsigned mask, float value, int distance)
{
    lanes[threadIdx.x].offered = value;
    __syncthreads();
    value = lanes[threadIdx.x ^ distance].offered;
    __syncthreads();
    return value;
}

static void run_lane(void)
{
    const Word *a = arguments;

    kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11]);
    lanes[threadIdx.x].finished = true;
}

static void run_block(unsigned threads)
{
    for (struct lane *lane = lanes; lane < lanes + threads; lane++) {
        getcontext(&lane->context);
        lane->context.uc_stack = (stack_t){.ss_sp = lane->stack, .ss_size = STACK_BYTES};
        lane->context.uc_link = &scheduler;
        makecontext(&lane->context, run_lane, 0);
        lane->finished = false;
    }
    for (unsigned left = threads; left;)
        for (threadIdx.x = 0; threadIdx.x < threads; threadIdx.x++)
            if (!lanes[threadIdx.x].finished) {
                swapcontext(&scheduler, &lanes[threadIdx.x].context);
                left -= lanes[threadIdx.x].finished;
            }
}

void run_grid(Kernel *function, unsigned blocks, unsigned threads, const Word *values)
{
    kernel = function;
    arguments = values;
    /* Backwards, since a GPU promises no order and the host build goes forwards. */
    for (blockIdx.x = blocks; blockIdx.x--;)
        run_block(threads);
}
