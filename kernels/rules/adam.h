// Adam (Kingma and Ba), AMSGrad (Reddi, Kale and Kumar) and decoupled weight decay (Loshchilov and
// Hutter), as torch.optim.Adam has them.

// clang-format off
#define OPTIONS(X)                                                                                 \
    X(lr, 1e-3, NOT_NEGATIVE)                                                                      \
    X(beta1, 0.9, BELOW_ONE)                                                                       \
    X(beta2, 0.999, BELOW_ONE)                                                                     \
    X(eps, 1e-8, NOT_NEGATIVE)                                                                     \
    X(weight_decay, 0, NOT_NEGATIVE)                                                               \
    X(amsgrad, 0, FLAG)                                                                            \
    X(decoupled_weight_decay, 0, FLAG)                                                             \
    X(maximize, 0, FLAG)
#define REQUIREMENTS(X)
#define STATES(X) X(exp_avg, true) X(exp_avg_sq, true) X(max_exp_avg_sq, amsgrad != 0)
#define CARRIED(X)
#define SCALARS(X) X(gain1) X(gain2) X(step_size) X(correction) X(shrink) X(penalty)
// clang-format on

#ifdef PER_STEP
gain1 = 1 - beta1;
gain2 = 1 - beta2;
step_size = lr / (1 - power(beta1, step));
correction = 1 / square_root(1 - power(beta2, step));
shrink = 1 - decoupled_weight_decay * lr * weight_decay;
penalty = (1 - decoupled_weight_decay) * weight_decay;
#endif

#ifdef PER_ELEMENT
if (maximize != 0) {
    gradient = -gradient;
}
if (penalty != 0) {
    gradient = gradient + penalty * weight;
}
exp_avg = beta1 * exp_avg + gain1 * gradient;
exp_avg_sq = beta2 * exp_avg_sq + gain2 * gradient * gradient;
var second_moment = exp_avg_sq;
if (amsgrad != 0) {
    max_exp_avg_sq = maximum(max_exp_avg_sq, exp_avg_sq);
    second_moment = max_exp_avg_sq;
}
let denominator = square_root(second_moment) * correction + eps;
weight = shrink * weight - step_size * exp_avg / denominator;
#endif
