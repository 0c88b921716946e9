// What a step costs the host, queued call by call and replayed as a graph.
#include "offload_link.h"
#include "runtime/runtime.h"

#include <stdio.h>
#include <stdlib.h>

// Fewer than the host may be ahead, so that it never waits for the device.
enum { BURST = INSTEP_STEPS_IN_FLIGHT - 1 };

typedef struct timed_step {
    subject tested;
    instep_graph *graph;
} timed_step;

static void step_eagerly(timed_step *self)
{
    subject_step(&self->tested, GRADIENTS_KEPT, NULL);
}

static void replay(timed_step *self)
{
    check(instep_graph_replay(self->graph));
    self->tested.steps++;
}

static void time_steps(timed_step *self, void (*step)(timed_step *), const char *how, int rounds)
{
    double *host = allocate(rounds, sizeof *host);
    double *whole = allocate(rounds, sizeof *whole);
    for (int round = 0; round < rounds; round++) {
        const double start = seconds_when_idle(self->tested.device);
        for (int i = 0; i < BURST; i++) {
            step(self);
        }
        host[round] = (seconds_now() - start) / BURST;
        whole[round] = (seconds_when_idle(self->tested.device) - start) / BURST;
    }
    char name[96];
    snprintf(name, sizeof name, "%s, %s: the host's time", self->tested.work.model.name, how);
    report_figure(name, 1e6 * median(host, rounds), "us");
    snprintf(name, sizeof name, "%s, %s: until it is done", self->tested.work.model.name, how);
    report_figure(name, 1e6 * median(whole, rounds), "us");
    free(host);
    free(whole);
}

static void measure_model(const model *chosen, int rounds)
{
    const recipe mixed = {"mixed", "adamw", .dtype = INSTEP_BF16, .checks = true, .clips = true};
    const workload work = {own_world(), *chosen, &mixed,
                           .options = {sizeof work.options, .micro_batches = 1}};
    timed_step self = {.tested = subject_create(&work)};
    instep_optimizer *optimizer = self.tested.optimizer;
    check(instep_optimizer_set(optimizer, INSTEP_ALL, "loss_scaling", 1));
    check(
        instep_optimizer_set_schedule(optimizer, INSTEP_ALL, "lr", "warmup(10) then cosine(9000)"));
    subject_step(&self.tested, GRADIENTS_RANDOM, NULL);

    check(instep_graph_begin(self.tested.device));
    step_eagerly(&self);
    self.tested.steps--;
    check(instep_graph_end(self.tested.device, &self.graph));
    time_steps(&self, step_eagerly, "eager", rounds);
    time_steps(&self, replay, "replayed", rounds);
    instep_graph_destroy(self.graph);
    subject_destroy(&self.tested);
}

void measure_graphs(const request *asked)
{
    for (int m = 0; m < COUNT_OF(models); m++) {
        if (asked->models >> m & 1) {
            measure_model(&models[m], asked->steps);
        }
    }
}
