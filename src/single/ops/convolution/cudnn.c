// Convolution by cuDNN's graph API. A plan is the first engine in its heuristic's list that repeats
// its bits and keeps our precision. Nothing is timed, and no address is shown to it.
#include "single/ops/convolution/convolution.h"

#include "base/arithmetic.h"
#include "base/array.h"
#include "single/ops/elementwise/elementwise.h"
#include "single/runtime/profiler/spans.h"

#include <cudnn_graph.h>
#include <stdlib.h>
#include <string.h>

// clang-format off
#define FUNCTIONS(X)                                                                               \
    X(cudnnGetVersion) X(cudnnGetErrorString) X(cudnnCreate) X(cudnnDestroy) X(cudnnSetStream)     \
    X(cudnnBackendCreateDescriptor) X(cudnnBackendDestroyDescriptor) X(cudnnBackendSetAttribute)   \
    X(cudnnBackendGetAttribute) X(cudnnBackendFinalize) X(cudnnBackendExecute)
// clang-format on

static struct {
    FUNCTIONS(LIBRARY_POINTER)
} cudnn;

#define SYMBOL(name) LIBRARY_SYMBOL(cudnn, name)
static const library_symbol symbols[] = {FUNCTIONS(SYMBOL){0}};

static instep_status start(shared_library *library)
{
    const size_t version = cudnn.cudnnGetVersion();
    FORMAT_TEXT(library->version, "%zu.%zu.%zu", version / 10000, version / 100 % 100,
                version % 100);
    return INSTEP_OK;
}

shared_library cudnn_library = {
    .name = "cuDNN",
    .file = "libcudnn.so." STRING(CUDNN_MAJOR),
    .folder = INSTEP_CUDNN_FOLDER,
    .symbols = symbols,
    .start = start,
};

#define CUDNN(function, ...) check(#function, cudnn.function(__VA_ARGS__))

// Only a failure to run something is the device's, which lasts.
static instep_status check(const char *function, cudnnStatus_t result)
{
    if (result == CUDNN_STATUS_SUCCESS) {
        return INSTEP_OK;
    }
    instep_status status = INSTEP_ERROR_DEVICE;
    if (result == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
        result == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
        status = INSTEP_ERROR_MEMORY;
    } else if (result < CUDNN_STATUS_BAD_PARAM) {
        status = INSTEP_ERROR_UNAVAILABLE; // Such as one of the libraries that it loads in turn.
    } else if (result < CUDNN_STATUS_INTERNAL_ERROR) {
        status = INSTEP_ERROR_UNSUPPORTED;
    }
    return FAIL(status, "%s failed: %s", function, cudnn.cudnnGetErrorString(result));
}

// ---- Descriptors

typedef cudnnBackendDescriptor_t descriptor;

typedef struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} attribute;

#define ATTRIBUTE(name, type, count, values)                                                       \
    {                                                                                              \
        CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values                                        \
    }
#define LINK(name, other) ATTRIBUTE(name, BACKEND_DESCRIPTOR, 1, &(other))

// Creates and finalizes a descriptor. Destroy it even if this fails.
#define DESCRIBE(kind, made, ...)                                                                  \
    describe(CUDNN_BACKEND_##kind##_DESCRIPTOR, (const attribute[]){__VA_ARGS__, {0}}, made)

static instep_status describe(cudnnBackendDescriptorType_t kind, const attribute *attributes,
                              descriptor *made)
{
    TRY(CUDNN(cudnnBackendCreateDescriptor, kind, made));
    for (const attribute *each = attributes; each->count > 0; each++) {
        TRY(CUDNN(cudnnBackendSetAttribute, *made, each->name, each->type, each->count,
                  each->values));
    }
    return CUDNN(cudnnBackendFinalize, *made);
}

static void destroy(descriptor *ended, int64_t count)
{
    for (int64_t i = 0; i < count; i++) {
        if (ended[i]) {
            cudnn.cudnnBackendDestroyDescriptor(ended[i]);
            ended[i] = NULL;
        }
    }
}

// ---- What a stream keeps

enum { ALIGNMENT = 16 };

// All that a plan depends on. It has no padding bytes, so memcmp() can compare it.
typedef struct problem {
    int64_t shapes[ROLES][4];
    int64_t stride[2], padding[2], dilation[2];
    int64_t written, dtype, has_channels_last, allows_tf32;
} problem;

typedef struct plan {
    problem solved;
    descriptor executable;
    int64_t workspace_bytes;
    struct plan *next;
} plan;

// A plan is never dropped, as a graph may hold its kernels.
typedef struct cudnn_state {
    cudnnHandle_t handle;
    plan *plans;
} cudnn_state;

static void free_state(void *value)
{
    cudnn_state *ended = value;
    while (ended->plans) {
        plan *first = ended->plans;
        ended->plans = first->next;
        destroy(&first->executable, 1);
        free(first);
    }
    cudnn.cudnnDestroy(ended->handle);
    free(ended);
}

static instep_status get_state(instep_stream *stream, cudnn_state **found)
{
    *found = device_attached(stream, &cudnn_library);
    if (*found) {
        return INSTEP_OK;
    }
    TRY(NEW_ARRAY(*found, 1));
    const instep_status status = CUDNN(cudnnCreate, &(*found)->handle);
    if (status != INSTEP_OK) {
        free(*found);
        return status;
    }
    return device_attach(stream, &cudnn_library, *found, free_state);
}

// ---- Planning

// The descriptors that lead to a plan, after those of the tensors.
enum { SETTINGS = ROLES, OPERATION, GRAPH, PARTS };

static const int64_t identifiers[ROLES] = {'x', 'w', 'y'};

static instep_status describe_tensor(const problem *given, convolution_role role, descriptor *made)
{
    static const cudnnDataType_t types[] = {[INSTEP_FP64] = CUDNN_DATA_DOUBLE,
                                            [INSTEP_FP32] = CUDNN_DATA_FLOAT,
                                            [INSTEP_FP16] = CUDNN_DATA_HALF,
                                            [INSTEP_BF16] = CUDNN_DATA_BFLOAT16};
    const int64_t *shape = given->shapes[role];
    const int64_t area = shape[2] * shape[3];
    const int64_t first[] = {shape[1] * area, area, shape[3], 1};
    const int64_t last[] = {shape[1] * area, 1, shape[1] * shape[3], shape[1]};
    return DESCRIBE(TENSOR, made, ATTRIBUTE(TENSOR_DATA_TYPE, DATA_TYPE, 1, &types[given->dtype]),
                    ATTRIBUTE(TENSOR_DIMENSIONS, INT64, 4, shape),
                    ATTRIBUTE(TENSOR_STRIDES, INT64, 4, given->has_channels_last ? last : first),
                    ATTRIBUTE(TENSOR_UNIQUE_ID, INT64, 1, &identifiers[role]),
                    ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, 1, &(int64_t){ALIGNMENT}));
}

// cuDNN works out the groups from the shapes.
static instep_status describe_settings(const problem *given, descriptor *made)
{
    const cudnnDataType_t sums = given->dtype == INSTEP_FP64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    return DESCRIBE(CONVOLUTION, made, ATTRIBUTE(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &sums),
                    ATTRIBUTE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode),
                    ATTRIBUTE(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &(int64_t){2}),
                    ATTRIBUTE(CONVOLUTION_PRE_PADDINGS, INT64, 2, given->padding),
                    ATTRIBUTE(CONVOLUTION_POST_PADDINGS, INT64, 2, given->padding),
                    ATTRIBUTE(CONVOLUTION_DILATIONS, INT64, 2, given->dilation),
                    ATTRIBUTE(CONVOLUTION_FILTER_STRIDES, INT64, 2, given->stride));
}

static instep_status describe_operation(const problem *given, descriptor parts[PARTS])
{
    const bool is_fp64 = given->dtype == INSTEP_FP64;
    const cudnnBackendAttributeType_t number = is_fp64 ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    const void *one = is_fp64 ? (void *)&(double){1} : &(float){1};
    const void *zero = is_fp64 ? (void *)&(double){0} : &(float){0};
// Each pass has names of its own for the same attributes.
#define DESCRIBE_PASS(kind, pass, x, w, y)                                                         \
    DESCRIBE(OPERATION_CONVOLUTION_##kind, &parts[OPERATION],                                      \
             LINK(OPERATION_CONVOLUTION_##pass##_##x, parts[INPUT]),                               \
             LINK(OPERATION_CONVOLUTION_##pass##_##w, parts[WEIGHT]),                              \
             LINK(OPERATION_CONVOLUTION_##pass##_##y, parts[OUTPUT]),                              \
             LINK(OPERATION_CONVOLUTION_##pass##_CONV_DESC, parts[SETTINGS]),                      \
             {CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_ALPHA, number, 1, one},                    \
             {CUDNN_ATTR_OPERATION_CONVOLUTION_##pass##_BETA, number, 1, zero})
    switch (given->written) {
    case INPUT:
        return DESCRIBE_PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY);
    case WEIGHT:
        return DESCRIBE_PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY);
    default:
        return DESCRIBE_PASS(FORWARD, FORWARD, X, W, Y);
    }
}

static instep_status describe_graph(cudnnHandle_t handle, const problem *given,
                                    descriptor parts[PARTS])
{
    for (convolution_role role = 0; role < ROLES; role++) {
        TRY(describe_tensor(given, role, &parts[role]));
    }
    TRY(describe_settings(given, &parts[SETTINGS]));
    TRY(describe_operation(given, parts));
    return DESCRIBE(OPERATIONGRAPH, &parts[GRAPH], LINK(OPERATIONGRAPH_OPS, parts[OPERATION]),
                    ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle));
}

static bool is_ruled_out(const problem *given, cudnnBackendNumericalNote_t note)
{
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC:
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
        return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return given->dtype == INSTEP_FP32 && !given->allows_tf32;
    default:
        return false;
    }
}

static bool is_acceptable(const problem *given, descriptor choice)
{
    descriptor engine = NULL;
    cudnnBackendNumericalNote_t notes[2 * CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    int64_t count = 0;
    bool accepts =
        !cudnn.cudnnBackendCreateDescriptor(CUDNN_BACKEND_ENGINE_DESCRIPTOR, &engine) &&
        !cudnn.cudnnBackendGetAttribute(choice, CUDNN_ATTR_ENGINECFG_ENGINE,
                                        CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count, &engine) &&
        !cudnn.cudnnBackendGetAttribute(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                        CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(notes), &count, notes);
    for (int i = 0; accepts && i < count; i++) {
        accepts = !is_ruled_out(given, notes[i]);
    }
    destroy(&engine, 1);
    return accepts;
}

// Without TF32, dozens are ruled out before the first that will do.
enum { MOST_CHOICES = 256 };

// Engines with their settings, the likeliest to be fast first.
static instep_status list_choices(descriptor heuristic, descriptor choices[MOST_CHOICES],
                                  int64_t *count)
{
    TRY(CUDNN(cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
              CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, count, NULL));
    const int64_t asked = smaller(*count, MOST_CHOICES);
    for (int i = 0; i < asked; i++) {
        TRY(CUDNN(cudnnBackendCreateDescriptor, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &choices[i]));
    }
    TRY(CUDNN(cudnnBackendGetAttribute, heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS,
              CUDNN_TYPE_BACKEND_DESCRIPTOR, asked, count, choices));
    *count = smaller(*count, asked);
    return INSTEP_OK;
}

// A heuristic also lists engines that turn out not to take the problem.
static instep_status try_choice(cudnnHandle_t handle, descriptor choice, plan *made)
{
    instep_status status = DESCRIBE(EXECUTION_PLAN, &made->executable,
                                    ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &handle),
                                    LINK(EXECUTION_PLAN_ENGINE_CONFIG, choice));
    if (status == INSTEP_OK) {
        status = CUDNN(cudnnBackendGetAttribute, made->executable,
                       CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &(int64_t){0},
                       &made->workspace_bytes);
    }
    if (status != INSTEP_OK) {
        destroy(&made->executable, 1);
    }
    return status == INSTEP_ERROR_MEMORY ? status : INSTEP_OK;
}

// Leaves the plan without an executable if nothing in this heuristic's list will do.
static instep_status choose(cudnnHandle_t handle, descriptor graph, cudnnBackendHeurMode_t mode,
                            plan *made)
{
    descriptor heuristic = NULL;
    descriptor choices[MOST_CHOICES] = {0};
    int64_t count = 0;
    instep_status status = DESCRIBE(ENGINEHEUR, &heuristic, LINK(ENGINEHEUR_OPERATION_GRAPH, graph),
                                    ATTRIBUTE(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode));
    status = status == INSTEP_OK ? list_choices(heuristic, choices, &count) : status;
    for (int i = 0; status == INSTEP_OK && i < count && !made->executable; i++) {
        if (is_acceptable(&made->solved, choices[i])) {
            status = try_choice(handle, choices[i], made);
        }
    }
    destroy(choices, MOST_CHOICES);
    destroy(&heuristic, 1);
    return status == INSTEP_ERROR_UNSUPPORTED ? INSTEP_OK : status;
}

static instep_status make_plan(cudnnHandle_t handle, plan *made)
{
    static const cudnnBackendHeurMode_t modes[] = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
    descriptor parts[PARTS] = {0};
    instep_status status = describe_graph(handle, &made->solved, parts);
    for (int i = 0; status == INSTEP_OK && i < COUNT_OF(modes) && !made->executable; i++) {
        status = choose(handle, parts[GRAPH], modes[i], made);
    }
    destroy(parts, PARTS);
    if (status == INSTEP_OK && !made->executable) {
        return FAIL(INSTEP_ERROR_UNSUPPORTED, "cuDNN has no engine for it that repeats its bits");
    }
    return status;
}

static instep_status get_plan(cudnn_state *state, const problem *given, const plan **found)
{
    for (*found = state->plans; *found; *found = (*found)->next) {
        if (memcmp(&(*found)->solved, given, sizeof *given) == 0) {
            return INSTEP_OK;
        }
    }
    plan *made = NULL;
    TRY(NEW_ARRAY(made, 1));
    *made = (plan){.solved = *given, .next = state->plans};
    const instep_status status = make_plan(state->handle, made);
    if (status != INSTEP_OK) {
        free(made);
        return status;
    }
    *found = state->plans = made;
    return INSTEP_OK;
}

// ---- Running

static instep_status execute(workspace *room, const problem *given, const operand tensors[ROLES])
{
    cudnn_state *state = NULL;
    const plan *chosen = NULL;
    instep_memory memory = {0};
    TRY(get_state(room->stream, &state));
    TRY(CUDNN(cudnnSetStream, state->handle, room->stream->stream));
    TRY(get_plan(state, given, &chosen));
    TRY(workspace_memory(room, chosen->workspace_bytes, &memory));
    void *scratch = memory_pointer(memory);
    void *addresses[ROLES];
    for (convolution_role role = 0; role < ROLES; role++) {
        addresses[role] = memory_pointer(tensors[role].memory);
    }
    descriptor arguments = NULL;
    instep_status status = DESCRIBE(
        VARIANT_PACK, &arguments, ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, ROLES, identifiers),
        ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, ROLES, addresses),
        ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &scratch));
    if (status == INSTEP_OK) {
        status = CUDNN(cudnnBackendExecute, state->handle, chosen->executable, arguments);
    }
    destroy(&arguments, 1);
    return status;
}

static instep_status call_cudnn(workspace *room, const problem *given, const operand tensors[ROLES])
{
    device_enter(room->stream);
    const instep_status status = execute(room, given, tensors);
    if (status != INSTEP_OK) {
        set_error_message("%s of %s images %s on the cuda backend: %s", tensors->operation,
                          instep_dtype_name(tensors->dtype),
                          shape_format(4, given->shapes[INPUT]).text, instep_error_message());
    }
    return device_leave_with(room->stream, status);
}

static problem problem_of(const convolution *job)
{
    const operand *tensors = job->tensors;
    problem made = {
        .written = job->written,
        .dtype = tensors->dtype,
        .has_channels_last =
            has_channels_last(&tensors[INPUT]) || has_channels_last(&tensors[OUTPUT]),
        .allows_tf32 = job->options.allow_tf32 != 0,
    };
    for (convolution_role role = 0; role < ROLES; role++) {
        memcpy(made.shapes[role], tensors[role].shape, sizeof made.shapes[role]);
    }
    for (int i = 0; i < 2; i++) {
        made.stride[i] = job->options.stride[i];
        made.padding[i] = job->options.padding[i];
        made.dilation[i] = job->options.dilation[i];
    }
    return made;
}

instep_status cudnn_convolve(workspace *room, convolution job)
{
    TRY(library_load(&cudnn_library));
    const problem given = problem_of(&job);
    int64_t bytes = 0;
    for (convolution_role role = 0; role < ROLES; role++) {
        operand *tensor = &job.tensors[role];
        *tensor = given.has_channels_last ? with_channels_last(tensor) : *tensor;
        TRY(workspace_make_dense(room, role == job.written ? WRITTEN : READ, ALIGNMENT, tensor));
        bytes += operand_bytes(tensor);
    }
    TRY(device_count_launch(room->stream));
    TRY(IN_SPAN(room->stream, KERNEL_SPAN("conv2d", bytes), call_cudnn(room, &given, job.tensors)));
    if (!job.bias.name) {
        return INSTEP_OK;
    }
    const operand bias = given.has_channels_last ? with_channels_last(&job.bias) : job.bias;
    return elementwise_add(room->stream, &job.tensors[OUTPUT], &bias, &job.tensors[OUTPUT]);
}
