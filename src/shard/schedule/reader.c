// Turns a text into a schedule.
//
//   schedule = term {"then" term} | term {"*" term}
//   term     = (piece | "(" schedule ")") ["for" steps]
//   piece    = name ["(" arguments ")"]
//
// Each function adds its parts as if they started at step 0, and gives their length in steps.
#include "base/array.h"
#include "base/text.h"
#include "shard/schedule/arguments.h"

enum { MAX_DEPTH = 16 };

typedef struct reader {
    scanner in;
    const named_callback *callbacks;
    schedule *into;
    int depth; // Of parentheses.
} reader;

static instep_status read_schedule(reader *from, double *length);

static instep_status read_piece(reader *from, double *length)
{
    const word name = scan_word(&from->in);
    char known[512] = "";
    for (const piece_kind *kind = piece_kinds; kind->name; kind++) {
        if (word_is(name, kind->name) || word_is(name, kind->other_name)) {
            piece typed = {.length = INFINITY};
            TRY(read_arguments(&from->in, kind, from->callbacks, &typed));
            TRY(kind->build(&typed, from->into));
            *length = typed.length;
            return INSTEP_OK;
        }
        APPEND_TO_LIST(known, kind->name);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "expected one of %s", known);
}

// NOLINTBEGIN(misc-no-recursion): no deeper than MAX_DEPTH.

static instep_status read_parenthesised(reader *from, double *length)
{
    if (++from->depth > MAX_DEPTH) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "parentheses nest at most %d deep", MAX_DEPTH);
    }
    TRY(read_schedule(from, length));
    from->depth--;
    return INSTEP_OK;
}

static instep_status read_term(reader *from, double *length)
{
    const int64_t first = from->into->count;
    TRY(scan_mark(&from->in, '(') ? read_parenthesised(from, length) : read_piece(from, length));
    if (scan_keyword(&from->in, "for")) {
        TRY(read_count(&from->in, "the steps after \"for\"", length));
        schedule_hold(from->into, first, *length);
    }
    return INSTEP_OK;
}

// After "then". The parts from `first` on come before it.
static instep_status read_sequel(reader *from, int64_t first, double *length)
{
    if (isinf(*length)) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "what comes before this has no end; give it one, as in \"for 1000 then\"");
    }
    const int64_t next = from->into->count;
    double added = 0;
    TRY(read_term(from, &added));
    schedule_end(from->into, first, next, *length);
    schedule_delay(from->into, next, *length);
    *length += added;
    return INSTEP_OK;
}

static bool both_give_values(const stretch *a, const stretch *b)
{
    return a->role != ROLE_FACTOR && b->role != ROLE_FACTOR &&
           fmax(a->begin, b->begin) < fmin(a->end, b->end);
}

// After "*". The parts from `first` on come before it.
static instep_status read_factor(reader *from, int64_t first, double *length)
{
    const char *star = from->in.blamed;
    const int64_t next = from->into->count;
    double added = 0;
    TRY(read_term(from, &added));
    *length = fmax(*length, added);
    for (int64_t i = first; i < next; i++) {
        for (int64_t j = next; j < from->into->count; j++) {
            if (both_give_values(&from->into->parts[i], &from->into->parts[j])) {
                from->in.blamed = star;
                return FAIL(INSTEP_ERROR_ARGUMENT,
                            "both sides name values of the hyperparameter, such as eta_min or "
                            "max_lr; one must be a mere factor");
            }
        }
    }
    return INSTEP_OK;
}

// Up to the end of the text, or the closing parenthesis.
static instep_status read_schedule(reader *from, double *length)
{
    const int64_t first = from->into->count;
    TRY(read_term(from, length));
    bool is_sequence = false;
    bool is_product = false;
    while (!scan_mark(&from->in, from->depth > 0 ? ')' : '\0')) {
        const bool multiplies = scan_mark(&from->in, '*');
        if (!multiplies && !scan_keyword(&from->in, "then")) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "expected \"then\", \"*\" or %s",
                        from->depth > 0 ? "\")\"" : "the end");
        }
        is_product |= multiplies;
        is_sequence |= !multiplies;
        // Either order of binding would surprise someone, and silently.
        if (is_product && is_sequence) {
            return FAIL(INSTEP_ERROR_ARGUMENT,
                        "to mix \"then\" and \"*\", use parentheses, as in \"(a then b) * c\"");
        }
        TRY((multiplies ? read_factor : read_sequel)(from, first, length));
    }
    return INSTEP_OK;
}

// NOLINTEND(misc-no-recursion)

static instep_status read_text(const named_callback *callbacks, schedule *into)
{
    reader from = {.in.next = into->text, .callbacks = callbacks, .into = into};
    double length = 0;
    const instep_status status = read_schedule(&from, &length);
    if (status == INSTEP_OK) {
        return INSTEP_OK;
    }
    const char *place = from.in.blamed;
    if (*place == '\0') {
        return FAIL(status, "at its end: %s", instep_error_message());
    }
    return FAIL(status, "at character %td, \"%.40s\": %s", place - into->text + 1, place,
                instep_error_message());
}

instep_status schedule_read(const char *text, int32_t group, const named_callback *callbacks,
                            schedule **result)
{
    schedule *made = NULL;
    TRY(NEW_ARRAY(made, 1));
    made->group = group;
    made->text = strdup(text);
    const instep_status status = made->text ? read_text(callbacks, made) : FAIL_NO_MEMORY();
    if (status != INSTEP_OK) {
        schedule_free(made);
        return status;
    }
    *result = made;
    return INSTEP_OK;
}
