// Stochastic gradient descent with momentum, as torch.optim.SGD has it.

// clang-format off
#define OPTIONS(X)                                                                                 \
    X(lr, 1e-3, NOT_NEGATIVE)                                                                      \
    X(momentum, 0, NOT_NEGATIVE)                                                                   \
    X(dampening, 0, FINITE)                                                                        \
    X(weight_decay, 0, NOT_NEGATIVE)                                                               \
    X(nesterov, 0, FLAG)                                                                           \
    X(maximize, 0, FLAG)
#define REQUIREMENTS(X)                                                                            \
    X(nesterov == 0 || (momentum > 0 && dampening == 0), "nesterov needs momentum and no dampening")
#define STATES(X) X(momentum_buffer, momentum != 0)
#define CARRIED(X) X(has_buffer)
#define SCALARS(X) X(gain)
// clang-format on

#ifdef PER_STEP
// The first buffer is the gradient itself.
gain = 1 - has_buffer * dampening;
if (momentum != 0) {
    has_buffer = 1;
}
#endif

#ifdef PER_ELEMENT
if (maximize != 0) {
    gradient = -gradient;
}
if (weight_decay != 0) {
    gradient = gradient + weight_decay * weight;
}
if (momentum != 0) {
    momentum_buffer = momentum * momentum_buffer + gain * gradient;
    if (nesterov != 0) {
        gradient = gradient + momentum * momentum_buffer;
    } else {
        gradient = momentum_buffer;
    }
}
weight = weight - lr * gradient;
#endif
