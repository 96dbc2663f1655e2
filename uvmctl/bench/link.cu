/* Reaches into pinned host memory. `words` is a power of two. */
typedef long long Index;

/* Each warp makes requests of `width` words, `stride` words apart. An odd `jump` shuffles them. */
extern "C" __global__ void touch(int *data, Index words, Index width, Index stride, Index jump,
                                 Index writes)
{
    Index threads = (Index)gridDim.x * blockDim.x, runs = words / stride;
    int sum = 0;

    for (Index i = blockIdx.x * blockDim.x + threadIdx.x; i < runs * width; i += threads) {
        int *word = data + (i / width * jump & (runs - 1)) * stride + i % width;

        if (writes)
            *word = 0;
        else
            sum += *word;
    }
    if (sum)
        *data = sum;
}

/* Each load waits for the one before it. The data is all zeros. */
extern "C" __global__ void chase(volatile int *data, Index stride, Index loads)
{
    Index at = 0;

    for (Index i = 0; !threadIdx.x && i < loads; i++)
        at += stride + data[at];
    if (at < 0)
        *data = 1;
}
