// Every CUDA kernel compiles, in every variant. NVRTC needs no GPU for that.
#include "support/harness.h"

#if INSTEP_HAS_CUDA

#include "single/backend/nvrtc_compiler.h"
#include "single/ops/ops_kernels.h"
#include "single/runtime/copy_list.h"
#include "single/runtime/divide.h"
#include "single/runtime/embedded.h"
#include "single/runtime/fill.h"
#include "single/update/step_kernels.h"
#include "single/update/sum_rows.h"

#include <stdlib.h>

// Hopper; the oldest that CUDA 13 takes; and one that no NVRTC knows, which gets PTX.
static const int architectures[] = {90, 75, 999};

static char compiled_files[4096];

static void compile(kernel_request request)
{
    char *text = NULL;
    assert_ok(kernel_text(&request, &text));
    // One variant of each file is enough for the other architectures.
    const bool is_new = !strstr(compiled_files, request.file);
    for (int i = 0; i < (is_new ? COUNT_OF(architectures) : 1); i++) {
        void *image = NULL;
        assert_ok(nvrtc_compile(request.entry, text, architectures[i], &image));
        assert_true((memcmp(image, "\177ELF", 4) == 0) == (architectures[i] != 999));
        free(image);
    }
    if (is_new) {
        APPEND_TO_LIST(compiled_files, request.file);
    }
    free(text);
}

static void compile_rule(const update_rule *rule)
{
    static const instep_dtype types[] = {INSTEP_FP32, INSTEP_BF16};
    compile(advance_request(&(update_variant){.rule = rule}));
    for (unsigned held = 0; held < 1U << rule->state_count; held++) {
        for (int weight = 0; weight < COUNT_OF(types); weight++) {
            for (int gradient = 0; gradient < COUNT_OF(types); gradient++) {
                compile(
                    update_request(&(update_variant){rule, types[weight], types[gradient], held}));
            }
        }
    }
}

static void every_kernel_compiles(void **state)
{
    (void)state;
    for (const named_rule *named = named_rules; named->name; named++) {
        if (named == named_rules || named->rule != named[-1].rule) {
            compile_rule(named->rule);
        }
    }
    for (instep_dtype type = INSTEP_FP32; type <= INSTEP_BF16; type++) {
        compile(measure_request(&(update_variant){.gradient_type = type}));
        compile(sum_rows_request(type));
    }
    compile(decide_request());
    compile(copy_list_request());
    compile(divide_request());
    compile(fill_request());
    for (int i = 0; i < ops_kernel_count(); i++) {
        compile(ops_kernel_request(i));
    }
    for (const embedded_file *file = embedded_files; file->path; file++) {
        if (strstr(file->path, ".cl") && !strstr(compiled_files, file->path)) {
            fail_msg("this test does not compile %s", file->path);
        }
    }
}

static void a_mistake_is_reported_with_its_file_and_line(void **state)
{
    (void)state;
    kernel_request request = sum_rows_request(INSTEP_FP32);
    COPY_TEXT(request.defines, "SOURCE=no_such_type");
    char *text = NULL;
    void *image = NULL;
    assert_ok(kernel_text(&request, &text));
    assert_fails(nvrtc_compile(request.entry, text, 90, &image), INSTEP_ERROR_DEVICE,
                 "update/sum_rows.cl(", "no_such_type");
    assert_fails(nvrtc_compile(request.entry, text, 20, &image), INSTEP_ERROR_UNAVAILABLE, "sm_20");
    free(text);
}

int main(void)
{
    if (library_load(&nvrtc_library) != INSTEP_OK) {
        harness_skip(instep_error_message());
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_compiles),
        cmocka_unit_test(a_mistake_is_reported_with_its_file_and_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#else

int main(void)
{
    harness_skip("instep was built without CUDA");
}

#endif
