#include "single/ops/sparse/steps.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "single/ops/index_fault.h"
#include "single/runtime/host_kernel.h"

FUNCTION void mark_word(const step_parameters *given, i64 word)
{
    u32 marks = 0;
    for (int bit = 0; bit < MARK_BITS; bit++) {
        marks |= (u32)is_marked(given, given->value_size, word * MARK_BITS + bit) << bit;
    }
    given->marks[word] = marks;
    given->marks_before[word] = count_ones(marks);
}

#define HOST_STEP(step)                                                                            \
    FUNCTION void step##_groups(const host_launch *launch, int64_t first, int64_t end)             \
    {                                                                                              \
        const step_parameters *given = launch->parameters;                                         \
        for (i64 i = first * STEP_THREADS; i < smaller(end * STEP_THREADS, given->threads); i++) { \
            step(given, i);                                                                        \
        }                                                                                          \
    }                                                                                              \
    HOST_KERNEL_ONCE(step##_on_host, step##_groups);

SPARSE_STEPS(HOST_STEP)

#define STEP_REQUEST(step)                                                                         \
    {"ops/sparse/steps.cl", "sparse_" #step, STEP_THREADS, .host = step##_on_host},

static kernel_request step_request(sparse_step step, int64_t value_size)
{
    static const kernel_request requests[] = {SPARSE_STEPS(STEP_REQUEST)};
    kernel_request request = requests[step];
    FORMAT_TEXT(request.defines, "VALUE_SIZE=%d", (int)value_size);
    return request;
}

instep_status sparse_run_step(instep_stream *stream, sparse_step step, int64_t threads,
                              step_parameters given)
{
    instep_memory fault = {0};
    TRY(index_fault_memory(stream, &fault));
    given.threads = threads;
    given.fault = memory_pointer(fault);
    // Steps that touch no values need only one variant.
    const kernel_request request = step_request(step, larger(given.value_size, 2));
    return launch_request(
        stream, &request, divide_up(threads, STEP_THREADS),
        &(kernel_arguments){.parameters = &given, .parameter_bytes = sizeof given});
}

void sparse_visit_kernels(kernel_visitor *visit)
{
    visit(step_request(STEP_mark_word, 4));
}
