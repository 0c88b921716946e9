// The activations and their slopes. What a caller does not use falls away.
#ifndef OPS_ELEMENTWISE_ACTIVATIONS_H
#define OPS_ELEMENTWISE_ACTIVATIONS_H

#include "ops/elementwise/numbers.h"
#include "ops/elementwise/walk.h"

#define ROOT_OF_HALF ((number)0.70710678118654752)
#define NORMAL_PEAK ((number)0.39894228040143268) // 1 / sqrt(2 pi)

// A GPU moves 16-bit elements faster than it works out these functions to the last bit of an fp32.
// ROUGH ones are still good to about 1e-6.
#if defined(__CUDA_ARCH__) && ROUGH

FUNCTION number sigmoid(number x)
{
    return __fdividef(1, 1 + __expf(-x));
}

FUNCTION number bell(number x)
{
    return __expf(-0.5F * x * x);
}

// Formula 7.1.26 of Abramowitz and Stegun, halved.
FUNCTION number normal_share_below(number x)
{
    const float t = __fdividef(1, fmaf(0.3275911F * ROOT_OF_HALF, fabsf(x), 1));
    float sum = fmaf(0.5307027145F, t, -0.7265760135F);
    sum = fmaf(fmaf(fmaf(sum, t, 0.7107068705F), t, -0.142248368F), t, 0.127414796F);
    const float tail = sum * t * bell(x);
    return x < 0 ? tail : 1 - tail;
}

#else

FUNCTION number sigmoid(number x)
{
    return 1 / (1 + exp(-x));
}

FUNCTION number bell(number x)
{
    return exp((number)-0.5 * x * x);
}

FUNCTION number normal_share_below(number x)
{
    return (number)0.5 * (1 + erf(x * ROOT_OF_HALF));
}

#endif

typedef struct activated {
    number value;
    number slope;
} activated;

FUNCTION activated value_and_slope(number value, number slope)
{
    const activated result = {value, slope};
    return result;
}

// x sigmoid(inner), where `growth` is the slope of `inner`.
FUNCTION activated self_gated(number x, number inner, number growth)
{
    const number share = sigmoid(inner);
    return value_and_slope(x * share, share + x * (share * (1 - share)) * growth);
}

FUNCTION activated activate(int activation, number x)
{
    switch (activation) {
    case DO_RELU:
        return value_and_slope(x < 0 ? 0 : x, (number)(x <= 0 ? 0 : 1));
    case DO_SIGMOID: {
        const number share = sigmoid(x);
        return value_and_slope(share, share * (1 - share));
    }
    case DO_TANH: {
        const number value = tanh(x);
        return value_and_slope(value, 1 - value * value);
    }
    case DO_GELU: {
        const number share = normal_share_below(x);
        return value_and_slope(x * share, share + x * NORMAL_PEAK * bell(x));
    }
    case DO_GELU_TANH: { // (1 + tanh(u)) / 2 is sigmoid(2 u).
        const number linear = (number)1.5957691216057308;
        const number cubic = (number)(1.5957691216057308 * 0.044715) * x * x;
        return self_gated(x, x * (linear + cubic), linear + 3 * cubic);
    }
    default:
        return self_gated(x, x, 1);
    }
}

// Where ReLU is flat, not even an infinite gradient gets through.
FUNCTION number pass_back(int activation, activated at, number gradient)
{
    return activation == DO_RELU ? (at.slope == 0 ? 0 : gradient) : at.slope * gradient;
}

#endif
