#include "support/webgpu.h"

#include <string.h>

bool runs_on_webgpu(void)
{
    const instep_backend backend = test_world_info().backend;
    return backend == INSTEP_BACKEND_WEBGPU || backend == INSTEP_BACKEND_METAL;
}

bool has_the_cpus_bits(void)
{
    return !runs_on_webgpu() || !test_device_info().is_gpu;
}

static instep_optimizer *empty_optimizer(void)
{
    instep_optimizer *optimizer = NULL;
    assert_ok(instep_optimizer_create(test_world, NULL, &optimizer));
    return optimizer;
}

bool rule_is_refused(const char *rule)
{
    static const char *const methods[] = {"adafactor", "lbfgs", "muon", "sparse_adam"};
    for (int i = 0; runs_on_webgpu() && i < COUNT_OF(methods); i++) {
        if (strcmp(rule, methods[i]) == 0) {
            instep_optimizer *optimizer = empty_optimizer();
            assert_fails(instep_optimizer_add_group(optimizer, rule, NULL),
                         INSTEP_ERROR_UNSUPPORTED, rule,
                         instep_backend_name(test_world_info().backend));
            instep_optimizer_destroy(optimizer);
            return true;
        }
    }
    return false;
}

bool weights_are_refused(instep_dtype dtype)
{
    if (dtype != INSTEP_FP64 || !runs_on_webgpu()) {
        return false;
    }
    instep_optimizer *optimizer = empty_optimizer();
    const instep_parameter wide = {.size = sizeof wide, .name = "wide", .dtype = dtype};
    assert_ok(instep_optimizer_add_group(optimizer, "sgd", NULL));
    assert_fails(instep_optimizer_add_parameter(optimizer, &wide, NULL), INSTEP_ERROR_UNSUPPORTED,
                 "\"wide\"", "fp64", instep_backend_name(test_world_info().backend));
    instep_optimizer_destroy(optimizer);
    return true;
}

instep_dtype widest_weights(void)
{
    static instep_dtype widest;
    if (!widest) {
        widest = weights_are_refused(INSTEP_FP64) ? INSTEP_FP32 : INSTEP_FP64;
    }
    return widest;
}
