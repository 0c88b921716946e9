// `instep checkpoint inspect`.
#include "checkpoint/checkpoint.h"

#include "phrases.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { LINE_WIDTH = 100 };

static long long number_at(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

// As many as fit on each line.
static void print_numbers(const char *heading, json_t *numbers)
{
    int width = printf("\n%s\n ", heading) - (int)strlen(heading);
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(numbers, name, value) {
        char *number = json_dumps(value, JSON_ENCODE_ANY | REAL_DIGITS);
        const char *text = json_is_string(value) ? json_string_value(value) : number;
        if (width + strlen(name) + strlen(text) > LINE_WIDTH - 2) {
            width = printf("\n ");
        }
        width += printf(" %s=%s", name, text);
        free(number);
    }
    putchar('\n');
}

static void print_settings(const char *heading, const json_t *owner)
{
    print_numbers(heading, json_object_get(owner, "hyperparameters"));
    const char *name = NULL;
    json_t *text = NULL;
    json_object_foreach(json_object_get(owner, "schedules"), name, text) {
        print_line(stdout, "  Schedule of %s: %s", name, json_string_value(text));
    }
}

static json_t *printable(const char *text)
{
    char *escaped = escape_controls(text);
    json_t *string = json_string(escaped);
    free(escaped);
    return string;
}

// Those after the weights.
static json_t *list_arrays(json_t *arrays)
{
    char list[256] = "";
    void *first = json_object_iter(arrays);
    for (void *at = json_object_iter_next(arrays, first); at;
         at = json_object_iter_next(arrays, at)) {
        const size_t used = strlen(list);
        snprintf(list + used, sizeof list - used, "%s%s", used ? " " : "",
                 json_object_iter_key(at));
    }
    return text_or_null(list);
}

static void add_rows(const json_t *tensor, json_t *rows)
{
    char *shape = json_dumps(json_object_get(tensor, "shape"), 0);
    json_t *group = json_object_get(tensor, "group");
    json_array_append_new(
        rows, json_pack("{so ss ss so sO? ss so}", "name", printable(text_at(tensor, "name")),
                        "shape", shape, "dtype", text_at(tensor, "dtype"), "group",
                        json_is_null(group) ? json_string("frozen") : json_incref(group), "steps",
                        json_object_get(json_object_get(tensor, "counters"), "steps"), "size",
                        in_bytes(number_at(tensor, "bytes")).text, "state",
                        list_arrays(json_object_get(tensor, "arrays"))));
    free(shape);
    const json_t *tied = json_object_get(tensor, "tied");
    for (size_t i = 0; i < json_array_size(tied); i++) {
        json_array_append_new(rows, json_pack("{so ss}", "name",
                                              printable(json_string_value(json_array_get(tied, i))),
                                              "state", "tied to the one above"));
    }
}

static void print_tensors(const json_t *tensors)
{
    static const column columns[] = {
        {"Tensor", "name"}, {"Shape", "shape"}, {"Type", "dtype"},  {"Group", "group"},
        {"Steps", "steps"}, {"Size", "size"},   {"State", "state"}, {NULL, NULL},
    };
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        add_rows(json_array_get(tensors, i), rows);
    }
    putchar('\n');
    print_table(rows, columns);
    json_decref(rows);
}

static void print_checkpoint(const char *path, const json_t *whole)
{
    const time_t seconds = number_at(whole, "saved_at");
    struct tm parts;
    char when[64] = "an unknown time";
    if (gmtime_r(&seconds, &parts)) {
        strftime(when, sizeof when, "%Y-%m-%d %H:%M:%S UTC", &parts);
    }
    const json_t *tensors = json_object_get(whole, "tensors");
    print_line(stdout, "%s", path);
    printf("  Step %lld, saved at %s by instep %s\n", number_at(whole, "step"), when,
           text_at(whole, "library"));
    printf("  Ranks: %lld, stage: %lld, backend: %s, seed: %s\n", number_at(whole, "ranks"),
           number_at(whole, "stage"), text_at(whole, "backend"), text_at(whole, "seed"));
    printf("  Tensors: %zu, parameters: %lld, size: %s, blob: %s\n", json_array_size(tensors),
           number_at(whole, "parameters"), in_bytes(number_at(whole, "bytes")).text,
           in_bytes(number_at(whole, "blob_bytes")).text);
    print_numbers("Counters", json_object_get(whole, "counters"));
    print_settings("Optimizer", whole);
    const json_t *groups = json_object_get(whole, "groups");
    for (size_t i = 0; i < json_array_size(groups); i++) {
        char heading[256];
        const json_t *group = json_array_get(groups, i);
        snprintf(heading, sizeof heading, "Group %zu: %s", i, text_at(group, "rule"));
        print_settings(heading, group);
    }
    print_tensors(tensors);
}

// Null if there is none; it has then said why.
static json_t *describe_newest(const arguments *given, const instep_checkpoint_list *list,
                               int64_t *passed_over)
{
    instep_checkpoint *opened = open_newest(given, list, false, passed_over);
    const char *text = NULL;
    if (opened && instep_checkpoint_describe(opened, &text) != INSTEP_OK) {
        library_failed();
    }
    json_t *whole = text ? json_loads(text, 0, NULL) : NULL;
    instep_checkpoint_close(opened);
    return whole;
}

static int inspect(const arguments *given, const instep_checkpoint_list *list)
{
    static const column columns[] = {
        {"Checkpoint", "name"}, {"Step", "step"}, {"State", "state"}, {NULL, NULL}};
    int64_t chosen = 0;
    json_t *whole = describe_newest(given, list, &chosen);
    json_t *rows = json_array();
    for (int64_t i = 0; i < instep_checkpoint_list_count(list); i++) {
        const instep_checkpoint_entry entry = entry_at(list, i);
        json_t *row = entry_as_json(&entry);
        if (i < chosen && !entry.is_unfinished) {
            json_object_set_new(row, "state", json_string("damaged"));
        } else if (i == chosen && whole) {
            json_object_set(row, "step", json_object_get(whole, "step"));
        }
        json_array_append_new(rows, row);
    }
    const char *path = whole ? entry_at(list, chosen).path : "";
    json_t *report = json_pack("{so so so?}", "checkpoints", rows, "path", text_or_null(path),
                               "checkpoint", whole);
    if (given->json) {
        print_report(report);
    } else if (json_array_size(rows) > 0 && !entry_at(list, 0).is_named) {
        print_table(rows, columns);
        fputs(whole ? "\n" : "", stdout);
    }
    if (whole && !given->json) {
        print_checkpoint(path, whole);
    }
    json_decref(report);
    return *path ? EXIT_SUCCESS : EXIT_FAILURE;
}

static int run(const arguments *given)
{
    return with_checkpoints(given, PATH_OPERAND, inspect);
}

const command inspect_action = {
    .name = "checkpoint inspect",
    .operands = "PATH",
    .description =
        "Lists the checkpoints, and shows the newest one's settings, counters and tensors.\n"
        "It reads only a manifest; `instep checkpoint verify` checks the data.\n" ABOUT_PATH,
    .run = run,
};
