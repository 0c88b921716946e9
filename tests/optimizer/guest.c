#include "optimizer/guest.h"

#include <dlfcn.h>
#include <math.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

static void *vendor_library;

static sem_t gate;
static struct timespec gate_deadline;
static atomic_bool gate_passed;

void vendor_open(const char *library)
{
    vendor_library = dlopen(library, RTLD_NOW);
    if (!vendor_library) {
        harness_skip(dlerror());
    }
}

void *vendor_symbol(const char *name)
{
    void *symbol = dlsym(vendor_library, name);
    assert_non_null(symbol);
    return symbol;
}

void wait_at_gate(void)
{
    sem_timedwait(&gate, &gate_deadline);
    gate_passed = true;
}

// It opens by itself in the end, so that a step which waits for the stream does not hang.
static void close_gate(long milliseconds)
{
    sem_init(&gate, 0, 0);
    gate_passed = false;
    clock_gettime(CLOCK_REALTIME, &gate_deadline);
    milliseconds += gate_deadline.tv_nsec / 1000000;
    gate_deadline.tv_sec += milliseconds / 1000;
    gate_deadline.tv_nsec = milliseconds % 1000 * 1000000;
}

static void backward_and_step(const caller *host, instep_optimizer *optimizer, float gradient)
{
    for (int t = GUEST_TENSORS - 1; t >= 0; t--) {
        host->fill(host->gradients[t], gradient);
        assert_ok(instep_optimizer_gradient_ready(optimizer, t, NULL));
    }
    assert_ok(instep_optimizer_step(optimizer));
    for (int t = 0; t < GUEST_TENSORS; t++) {
        host->fill(host->gradients[t], NAN);
    }
}

static instep_optimizer *optimizer_over(const caller *host, instep_optimizer_options options)
{
    options.bucket_bytes = 1;
    instep_optimizer *optimizer = adam_optimizer(options);
    for (int t = 0; t < GUEST_TENSORS; t++) {
        char name[32];
        snprintf(name, sizeof name, "tensor %d", t);
        instep_parameter parameter = zeros(name, GUEST_COUNT, INSTEP_FP32);
        parameter.unit = t;
        parameter.weights = host->weights[t];
        parameter.gradient = host->gradients[t];
        host->fill(host->weights[t], 1);
        add(optimizer, parameter);
    }
    assert_ok(instep_optimizer_commit(optimizer));
    return optimizer;
}

static void check_one_kind(const caller *host, instep_optimizer_options options)
{
    instep_optimizer *optimizer = optimizer_over(host, options);
    // This step is skipped. It gets the drivers' lazy loading, which may wait, out of the way.
    backward_and_step(host, optimizer, NAN);
    assert_int_equal(statistics_of(optimizer).skipped_steps, 1);

    // MPI has to wait for the gradients. Nothing else may.
    const bool may_wait = test_world_info().transport == INSTEP_TRANSPORT_MPI;
    close_gate(may_wait ? 50 : 20000);
    host->hold_up();
    backward_and_step(host, optimizer, 1);
    assert_true(may_wait || !gate_passed);
    sem_post(&gate);

    for (int t = 0; t < GUEST_TENSORS; t++) {
        float weights[GUEST_COUNT];
        assert_ok(instep_optimizer_gather(optimizer, t));
        host->read(host->weights[t], weights);
        for (int i = 0; i < GUEST_COUNT; i++) {
            assert_near(weights[i], 0.9, 1e-6);
        }
    }
    instep_optimizer_destroy(optimizer);
    sem_destroy(&gate);
}

void check_stream_order(const caller *host, instep_optimizer_options options)
{
    static const instep_overlap kinds[] = {INSTEP_OVERLAP_ON, INSTEP_OVERLAP_OFF,
                                           INSTEP_OVERLAP_FULL};
    for (int i = 0; i < (test_ranks > 1 ? COUNT_OF(kinds) : 1); i++) {
        options.overlap = kinds[i];
        check_one_kind(host, options);
    }
}
