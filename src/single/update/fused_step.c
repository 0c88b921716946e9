#include "single/update/fused_step.h"

#include "base/arithmetic.h"
#include "single/update/courier.h"
#include "single/update/ferry.h"
#include "single/update/windows.h"

#include "update/wrappers.h"

#include <inttypes.h>
#include <stdlib.h>

struct fused_step {
    holdings memory;
    step_tables tables;
    work_list work;
    courier post;
    ferry *ferry; // Null unless some state is offloaded.
    const kernel *decide;

    // The step under way.
    instep_memory settings;
    decide_launch to_decide;
    bool measures;
    bool is_alone;
};

static const verdict before_any_step = {.gradient_norm = -1, .clip_factor = 1};

// ---- Set-up

// Unlike an array, a table is bound whole.
static instep_status check_table(const fused_step *step, int64_t bytes)
{
    const int64_t reach = step->memory.device->root->largest_binding;
    if (reach > 0 && bytes > reach) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED,
                    "%d parameters need a table of %" PRId64 " bytes, and this device's kernels "
                    "reach %" PRId64 " at most",
                    step->work.tensor_count, bytes, reach);
    }
    return INSTEP_OK;
}

static instep_status allocate_tables(fused_step *step, int32_t groups)
{
    const size_t tensors = (size_t)step->work.tensor_count;
    step_tables *tables = &step->tables;
    const struct {
        instep_memory *memory;
        size_t bytes;
    } sizes[] = {
        {&tables->segments, tensors * sizeof(segment)},
        {&tables->constants, tensors * sizeof(coefficients)},
        {&tables->progresses, tensors * sizeof(progress)},
        {&tables->settings, sizeof(step_settings) + sizeof(double) * MAX_OPTIONS * groups},
        {&tables->tally, (TALLY_GRADIENTS + tensors) * sizeof(u64)},
        {&tables->norms, sizeof(u64) * step->work.norm_slots * MAX_NORMS * TALLY_BINS},
        {&tables->decided, sizeof(verdict)},
    };
    for (int i = 0; i < COUNT_OF(sizes); i++) {
        TRY(check_table(step, (int64_t)sizes[i].bytes));
        TRY(holdings_allocate(&step->memory, FOR_TABLES, (int64_t)sizes[i].bytes, sizes[i].memory));
    }
    TRY(check_table(step, step->work.owners.bytes));
    step->settings = tables->settings;
    return device_write(step->memory.device, step->work.segments, tables->segments);
}

static instep_status inherit(fused_step *step, const fused_step *previous)
{
    const instep_memory pairs[][2] = {
        {previous->tables.progresses, step->tables.progresses},
        {previous->tables.constants, step->tables.constants}, // PASS_EVALUATE uses the last step's.
        {previous->tables.decided, step->tables.decided},
    };
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        TRY(device_copy(step->memory.device, pairs[i][0],
                        memory_part(pairs[i][1], 0, pairs[i][0].bytes)));
    }
    return INSTEP_OK;
}

static instep_status set_up(fused_step *step, update_tensor *tensors, int32_t count, int32_t groups,
                            const fused_step *previous)
{
    instep_device *device = step->memory.device;
    TRY(work_list_make(&step->memory, tensors, count, &step->work));
    const kernel_request decide = decide_request();
    TRY(kernel_get(device, &decide, &step->decide));
    TRY(ferry_create(&step->memory, &step->work, &step->ferry));
    TRY(allocate_tables(step, groups));
    TRY(courier_make(device, &step->tables, previous ? &previous->post : NULL, &step->post));
    return previous ? inherit(step, previous)
                    : device_write(device, &before_any_step, step->tables.decided);
}

instep_status fused_step_create(instep_device *device, update_tensor *tensors, int32_t count,
                                int32_t groups, const fused_step *previous, fused_step **created)
{
    fused_step *step = malloc(sizeof *step);
    if (!step) {
        free(tensors);
        return FAIL_NO_MEMORY();
    }
    *step = (fused_step){.memory.device = device};
    const instep_status status = set_up(step, tensors, count, groups, previous);
    if (status != INSTEP_OK) {
        fused_step_destroy(step);
        return status;
    }
    *created = step;
    return INSTEP_OK;
}

void fused_step_destroy(fused_step *step)
{
    if (!step) {
        return;
    }
    courier_free(&step->post);
    ferry_destroy(step->ferry);
    holdings_trim(&step->memory, 0);
    work_list_free(&step->work);
    free(step);
}

const update_tensor *fused_step_tensor(const fused_step *step, int32_t tensor)
{
    return &step->work.tensors[tensor];
}

const step_tables *fused_step_tables(const fused_step *step)
{
    return &step->tables;
}

void fused_step_move_gradient(fused_step *step, int32_t tensor, instep_memory gradient)
{
    step->work.tensors[tensor].arrays[ARRAY_GRADIENT] = gradient;
    step->post.gradients_moved = true;
}

int64_t fused_step_bytes(const fused_step *step, purpose use)
{
    return holdings_bytes(&step->memory, use);
}

// ---- The step

instep_status fused_step_begin(fused_step *step, const step_inputs *inputs, step_outcome *earlier)
{
    instep_device *device = step->memory.device;
    if (device->capture) {
        work_list_refresh(device, &step->work);
    } else {
        TRY(courier_send(&step->post, inputs, &step->work, earlier));
    }
    step->measures = measures_norm(inputs);
    step->to_decide = (decide_launch){(u32)step->work.tensor_count, inputs->is_probe};
    // With several ranks, what was absent here has been reduced as zeros.
    step->is_alone = inputs->ranks == 1;
    if (step->is_alone) {
        work_list_find_idle(&step->work, inputs->has_gradient);
    }
    return INSTEP_OK;
}

static launch_range range_of(const fused_step *step, int32_t batch_index, int pass)
{
    const batch *members = &step->work.batches[batch_index];
    return (launch_range){
        .plan = members->plans[pass],
        .host_rule = (uintptr_t)members->variant.rule,
        .batch = (u32)batch_index,
        .skips_absent = step->is_alone,
    };
}

static launch_range range_of_run(const fused_step *step, const work_run *run, int pass)
{
    launch_range range = range_of(step, run->batch, pass);
    range.first = run->first_block;
    range.end = run->end_block;
    return range;
}

instep_status fused_step_measure(const fused_step *step)
{
    for (int32_t i = 0; step->measures && i < step->work.run_count; i++) {
        const work_run *run = &step->work.runs[i];
        const kernel *measure = step->work.batches[run->batch].measure;
        if (!measure || run->is_idle) {
            continue;
        }
        launch_range range = range_of_run(step, run, 0);
        range.plan.reads = ARRAY_BIT(ARRAY_GRADIENT);
        range.plan.writes = 0;
        const instep_memory memories[] = {step->work.owners,
                                          step->tables.segments,
                                          step->tables.tally,
                                          {.handle = run->handles[ARRAY_GRADIENT]}};
        TRY(launch_over_blocks(step->memory.device, &step->work, run,
                               (block_kernel){measure, MEASURE_BLOCKS, COUNT_OF(memories) - 1},
                               KERNEL_ARGUMENTS(memories, range)));
    }
    return INSTEP_OK;
}

instep_memory fused_step_tally(const fused_step *step, bool with_squares)
{
    return with_squares ? step->tables.tally : census_in(step->tables.tally);
}

instep_status fused_step_decide(fused_step *step, instep_memory settings, instep_memory scaler)
{
    step->settings = settings;
    const instep_memory memories[] = {step->tables.tally, settings, scaler, step->tables.decided};
    return kernel_launch(step->memory.device, step->decide, 1,
                         KERNEL_ARGUMENTS(memories, step->to_decide));
}

static bool advances(const batch *members, int pass)
{
    if (pass_is_the_rules(pass)) {
        return pass == 0 || pass < members->variant.rule->pass_count;
    }
    return pass != PASS_WRAP && members->updates[pass];
}

instep_status fused_step_advance(const fused_step *step, int pass)
{
    const step_tables *tables = &step->tables;
    // Between steps, the last step's copy of the settings may be gone.
    const bool is_in_step = pass_is_the_rules(pass) || pass == PASS_PERTURB;
    const bool calculates = step->memory.device->backend->compiles_wgsl;
    const int threads = calculates ? CALCULATOR_THREADS : ADVANCE_THREADS;
    for (int32_t i = 0; i < step->work.batch_count; i++) {
        const batch *members = &step->work.batches[i];
        if (!advances(members, pass)) {
            continue;
        }
        launch_range range = range_of(step, i, pass);
        range.end = (u32)step->work.tensor_count;
        range.rule_values = (u64)members->variant.rule->value_count;
        range.plan.norms = pass > 0 && pass_is_the_rules(pass) ? members->plans[pass - 1].norms : 0;
        const instep_memory memories[] = {
            tables->segments,  is_in_step ? step->settings : tables->settings,
            tables->decided,   tables->tally,
            tables->norms,     tables->progresses,
            tables->constants, members->program};
        kernel_arguments *arguments = KERNEL_ARGUMENTS(memories, range);
        arguments->memory_count -= !calculates;
        TRY(kernel_launch(step->memory.device, members->advance, divide_up(range.end, threads),
                          arguments));
    }
    return INSTEP_OK;
}

// `load` is null where no state is offloaded.
static instep_status launch_update(const fused_step *step, const work_run *run, int pass,
                                   const cargo *load)
{
    enum { TABLES = 4 };
    launch_range range = range_of_run(step, run, pass);
    instep_memory memories[TABLES + ARRAY_COUNT] = {step->work.owners, step->tables.segments,
                                                    step->tables.constants, step->tables.norms};
    for (int array = 0; array < ARRAY_COUNT; array++) {
        // Between steps, the caller may have freed a gradient's buffer.
        const bool is_used = (range.plan.reads | range.plan.writes) & ARRAY_BIT(array);
        memories[TABLES + array].handle = is_used ? run->handles[array] : NULL;
    }
    if (load) {
        range.first = load->first_block;
        range.end = load->end_block;
        TRY(ferry_bring(step->ferry, load, memories + TABLES));
    }
    const block_kernel update = {step->work.batches[run->batch].updates[pass], 1, TABLES};
    TRY(launch_over_blocks(step->memory.device, &step->work, run, update,
                           KERNEL_ARGUMENTS(memories, range)));
    return load ? ferry_take_back(step->ferry, load, range.plan.writes) : INSTEP_OK;
}

static instep_status launch_cargoes(const fused_step *step, const work_run *run, int pass)
{
    if (step->memory.device->backend->only_counts) {
        return INSTEP_OK; // A plan may have terabytes of them.
    }
    const pass_plan *plan = &step->work.batches[run->batch].plans[pass];
    // What is only written comes too: the device alone knows whether the pass will write it.
    cargo_queue queue = {&step->work, *run, plan->reads | plan->writes, ferry_room(step->ferry)};
    for (cargo load; cargo_next(&queue, &load);) {
        TRY(launch_update(step, run, pass, &load));
    }
    return INSTEP_OK;
}

instep_status fused_step_pass_over(const fused_step *step, int pass, int32_t first, int32_t end)
{
    const bool needs_gradient = pass_is_the_rules(pass) || pass == PASS_PERTURB;
    for (int32_t i = 0; i < step->work.run_count; i++) {
        const work_run *run = &step->work.runs[i];
        if (step->work.batches[run->batch].updates[pass] && !(needs_gradient && run->is_idle)) {
            const work_run part = work_run_within(&step->work, run, first, end);
            TRY(step->ferry ? launch_cargoes(step, &part, pass)
                            : launch_update(step, &part, pass, NULL));
        }
    }
    return INSTEP_OK;
}

instep_status fused_step_pass(const fused_step *step, int pass)
{
    return fused_step_pass_over(step, pass, 0, step->work.tensor_count);
}

int fused_step_pass_count(const fused_step *step)
{
    int count = 1;
    for (int32_t i = 0; i < step->work.batch_count; i++) {
        count = (int)larger(count, step->work.batches[i].variant.rule->pass_count);
    }
    return count;
}

instep_memory fused_step_norms(const fused_step *step, int pass)
{
    for (int32_t i = 0; i < step->work.batch_count; i++) {
        if (step->work.batches[i].plans[pass].norms > 0) {
            return step->tables.norms;
        }
    }
    return (instep_memory){0};
}

instep_status fused_step_end(fused_step *step)
{
    TRY(ferry_join(step->ferry));
    return step->memory.device->capture ? INSTEP_OK : courier_fetch(&step->post);
}

instep_status fused_step_run_alone(const fused_step *step, int pass)
{
    TRY(fused_step_advance(step, pass));
    TRY(fused_step_pass(step, pass));
    return ferry_join(step->ferry);
}

instep_status fused_step_forget_weights(const fused_step *step, int32_t tensor)
{
    const int64_t first = offsetof(progress, is_remembered);
    const int64_t end = offsetof(progress, is_fresh);
    const instep_memory marks = memory_part(
        step->tables.progresses, tensor * (int64_t)sizeof(progress) + first, end - first);
    TRY(device_fill(step->memory.device, 0, marks));
    return state_clear(step->memory.device, &step->work.tensors[tensor], ARRAY_REMAINDER);
}

instep_status fused_step_forget_progress(const fused_step *step, int32_t tensor)
{
    const int64_t bytes = sizeof(progress);
    return device_fill(step->memory.device, 0,
                       memory_part(step->tables.progresses, tensor * bytes, bytes));
}

instep_status fused_step_remember(const fused_step *step, int32_t tensor)
{
    if (step->work.tensors[tensor].variant.formats[ARRAY_SLOW] == ABSENT) {
        return INSTEP_OK;
    }
    TRY(fused_step_advance(step, PASS_REMEMBER));
    TRY(fused_step_pass_over(step, PASS_REMEMBER, tensor, tensor + 1));
    return ferry_join(step->ferry);
}

instep_status fused_step_restart(fused_step *step, const u64 *seeds)
{
    instep_device *device = step->memory.device;
    for (int32_t t = 0; t < step->work.tensor_count; t++) {
        step->work.tensors[t].facts.seed = step->work.segments[t].seed = seeds[t];
    }
    TRY(device_write(device, step->work.segments, step->tables.segments));
    TRY(device_write(device, &before_any_step, step->tables.decided));
    courier_forget_verdicts(&step->post);
    return INSTEP_OK;
}

// ---- Reading back

bool fused_step_has_unseen_mismatch(const fused_step *step)
{
    return courier_has_unseen_mismatch(&step->post);
}

instep_status fused_step_read_verdict(const fused_step *step, verdict *last)
{
    return device_read(step->memory.device, step->tables.decided, last);
}

instep_status fused_step_read_progress(const fused_step *step, int32_t tensor, progress *result)
{
    const int64_t bytes = sizeof *result;
    return device_read(step->memory.device,
                       memory_part(step->tables.progresses, tensor * bytes, bytes), result);
}
