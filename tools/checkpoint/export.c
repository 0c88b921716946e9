// `instep checkpoint export`.
#include "checkpoint/checkpoint.h"

#include "phrases.h"
#include "values.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

enum { DTYPE, AVERAGE, FORCE };

static void print_result(const arguments *given, const char *source, int64_t step,
                         int64_t passed_over, const instep_export_result *result)
{
    const char *file = given->operands[FILE_OPERAND];
    if (result->overflowed > 0) {
        print_line(stderr,
                   "instep: warning: the type is too narrow for %" PRId64
                   " of the values, which became infinite",
                   result->overflowed);
    }
    if (given->json) {
        json_t *report = json_pack(
            "{so so sI sI sI sI sI sI}", "file", text_or_null(file), "checkpoint",
            text_or_null(source), "step", (json_int_t)step, "passed_over", (json_int_t)passed_over,
            "tensors", (json_int_t)result->tensors, "bytes", (json_int_t)result->bytes, "averaged",
            (json_int_t)result->averaged, "overflowed", (json_int_t)result->overflowed);
        print_report(report);
        json_decref(report);
        return;
    }
    print_line(stdout, "Wrote %s from %s", file, source);
    printf("Step: %" PRId64 ", size: %s, tensors: %" PRId64, step, in_bytes(result->bytes).text,
           result->tensors);
    if (given->values[AVERAGE]) {
        printf(", of them averages: %" PRId64, result->averaged);
    }
    putchar('\n');
}

static int export_newest(const arguments *given, const instep_checkpoint_list *list)
{
    const char *file = given->operands[FILE_OPERAND];
    int dtype = INSTEP_DTYPE_DEFAULT;
    if (!read_choice(given, DTYPE, floating_types, &dtype)) {
        return EXIT_USAGE;
    }
    // The library would refuse too, but only after the checkpoint has been verified.
    struct stat facts;
    if (!given->values[FORCE] && lstat(file, &facts) == 0 && S_ISREG(facts.st_mode)) {
        print_line(stderr, "instep: %s exists already; --force replaces it", file);
        return EXIT_FAILURE;
    }
    const bool is_named = instep_checkpoint_list_count(list) == 1 && entry_at(list, 0).is_named;
    int64_t passed_over = 0;
    instep_checkpoint *opened = open_newest(given, list, !is_named, &passed_over);
    if (!opened) {
        return EXIT_FAILURE;
    }
    const instep_export_options options = {.size = sizeof options,
                                           .dtype = (instep_dtype)dtype,
                                           .takes_average = given->values[AVERAGE] != NULL,
                                           .overwrites = given->values[FORCE] != NULL};
    instep_checkpoint_info info = {.size = sizeof info};
    instep_export_result result = {.size = sizeof result};
    int exit_status = EXIT_SUCCESS;
    if (instep_checkpoint_get_info(opened, &info) == INSTEP_OK &&
        instep_checkpoint_export(opened, file, &options, &result) == INSTEP_OK) {
        print_result(given, entry_at(list, passed_over).path, info.step, passed_over, &result);
    } else {
        exit_status = library_failed();
    }
    instep_checkpoint_close(opened);
    return exit_status;
}

static int run(const arguments *given)
{
    return with_checkpoints(given, FILE_OPERAND, export_newest);
}

const command export_action = {
    .name = "checkpoint export",
    .operands = "PATH FILE",
    .description =
        "Writes the weights to FILE, one plain safetensors file, with their names and shapes.\n" //
    ABOUT_PATH " Of a folder it takes the newest valid one.\n"
        "Of one checkpoint it checks only what it reads, so damaged state does not stop it.",
    .options[DTYPE] = {"--dtype", "TYPE",
                       "The masters as fp32, bf16, fp16 or fp64. Default: the weights as stored."},
    .options[AVERAGE] = {"--average", "", "The average of ema_decay, where a tensor has one."},
    .options[FORCE] = {"--force", "", "Replace FILE if it exists."},
    .run = run,
};
