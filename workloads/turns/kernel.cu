/* Gradient descent on the sum of (weight * input - target)^2 / 2. */
#include "kernel.h"

/* The GPU's turn, with a warp for each piece. It adds the squared errors to loss[step]. */
KERNEL find_gradients(const float *weights, const float *inputs, const float *targets,
                      float *gradients, float *loss, Index pieces, Index width, Index step)
{
    GROUPS(piece, pieces, WARP) {
        const float *weight = READ(weights, piece * width, width);
        const float *input = READ(inputs, piece * width, width);
        const float *target = READ(targets, piece * width, width);
        float *gradient = WRITE(gradients, piece * width, width);
        float squares[COPIES] = {0};

        EACH(i, width) {
            float error = weight[i] * input[i] - target[i];

            gradient[i] = error * input[i];
            squares[COPY(i)] += error * error;
        }
        WORK(5 * width);

        float sum = warp_sum(squares);
        float *total = ATOMIC(loss, step, 1);

        EACH(once, 1)
            atomic_add(total, sum);
    }
}

/* The CPU's turn. It declares no WORK, which is priced at a GPU lane's speed. */
KERNEL descend(float *weights, const float *gradients, Index pieces, Index width)
{
    GROUPS(piece, pieces, THREAD) {
        const float *gradient = READ(gradients, piece * width, width);
        float *weight = UPDATE(weights, piece * width, width);

        EACH(i, width)
            weight[i] -= gradient[i] / 2;
    }
}
