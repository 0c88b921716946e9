#include "shard/schedule/arguments.h"

#include "base/text.h"

static instep_status read_number(scanner *in, const argument *wanted, double *value)
{
    TRY(scan_number(in, value));
    hyperparameter known = {.name = wanted->name, .range = wanted->range};
    TRY(hyperparameter_check(&known, *value));
    known.range = WHOLE_NUMBER;
    return wanted->form == FORM_WHOLE ? hyperparameter_check(&known, *value) : INSTEP_OK;
}

instep_status read_count(scanner *in, const char *name, double *value)
{
    return read_number(in, &(argument){.name = name, .form = FORM_WHOLE, .range = NOT_NEGATIVE},
                       value);
}

static instep_status read_choice(scanner *in, const char *name, const char *const *choices,
                                 double *value)
{
    const word typed = scan_word(in);
    char known[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (word_is(typed, choices[i])) {
            *value = i;
            return INSTEP_OK;
        }
        APPEND_TO_LIST(known, choices[i]);
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "%s must be one of %s", name, known);
}

static instep_status read_flag(scanner *in, const char *name, double *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1", NULL};
    TRY(read_choice(in, name, words, value));
    *value = (int)*value % 2;
    return INSTEP_OK;
}

// After an item of a list, which may end with a comma.
static instep_status read_separator(scanner *in, char closer, bool *is_closed)
{
    const bool goes_on = scan_mark(in, ',');
    *is_closed = scan_mark(in, closer);
    return goes_on || *is_closed ? INSTEP_OK
                                 : FAIL(INSTEP_ERROR_ARGUMENT, "expected \",\" or \"%c\"", closer);
}

static instep_status read_milestones(scanner *in, piece *typed)
{
    if (!scan_mark(in, '[')) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "milestones must be a list, such as [30, 80]");
    }
    for (bool is_closed = scan_mark(in, ']'); !is_closed;) {
        if (typed->milestone_count == MAX_MILESTONES) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "a list has at most %d milestones", MAX_MILESTONES);
        }
        TRY(read_count(in, "a milestone", &typed->milestones[typed->milestone_count++]));
        TRY(read_separator(in, ']', &is_closed));
    }
    return INSTEP_OK;
}

static instep_status read_callback(scanner *in, const named_callback *callbacks, piece *typed)
{
    const word name = scan_word(in);
    char known[512] = "";
    for (const named_callback *callback = callbacks; callback; callback = callback->next) {
        if (word_is(name, callback->name)) {
            typed->callback = callback;
            return INSTEP_OK;
        }
        APPEND_TO_LIST(known, callback->name);
    }
    return FAIL(
        INSTEP_ERROR_ARGUMENT,
        "there is no callback \"%.*s\"; instep_optimizer_add_schedule_callback has added %s",
        name.length, name.start, callbacks ? known : "none");
}

static instep_status read_value(scanner *in, const argument *wanted,
                                const named_callback *callbacks, piece *typed, double *value)
{
    switch (wanted->form) {
    case FORM_WORD:
        return read_choice(in, wanted->name, wanted->choices, value);
    case FORM_FLAG:
        return read_flag(in, wanted->name, value);
    case FORM_MILESTONES:
        return read_milestones(in, typed);
    case FORM_CALLBACK:
        return read_callback(in, callbacks, typed);
    default:
        return read_number(in, wanted, value);
    }
}

// Adds the piece's arguments to this thread's message.
static instep_status with_arguments(instep_status status, const piece_kind *kind)
{
    char known[256] = "";
    for (const argument *each = kind->arguments; each->name; each++) {
        APPEND_TO_LIST(known, each->name);
    }
    return FAIL(status, "%s; %s takes %s", instep_error_message(), kind->name, known);
}

// Finds which argument comes next. `in_order` is the next unnamed one, or -1 after a name.
static instep_status read_name(scanner *in, const piece_kind *kind, int *in_order, int *place)
{
    const word name = scan_word(in);
    const char *start = in->blamed;
    const bool is_named = scan_mark(in, '=');
    in->blamed = start;
    if (!is_named) {
        in->next = start;
        if (*in_order < 0) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "an argument after a named one needs a name too");
        }
        *place = (*in_order)++;
        return kind->arguments[*place].name
                   ? INSTEP_OK
                   : FAIL(INSTEP_ERROR_ARGUMENT, "there are too many arguments");
    }
    *in_order = -1;
    for (*place = 0; kind->arguments[*place].name; ++*place) {
        if (word_is(name, kind->arguments[*place].name)) {
            return INSTEP_OK;
        }
    }
    return FAIL(INSTEP_ERROR_ARGUMENT, "there is no argument \"%.*s\"", name.length, name.start);
}

instep_status read_arguments(scanner *in, const piece_kind *kind, const named_callback *callbacks,
                             piece *typed)
{
    const char *start = in->blamed;
    bool is_given[MAX_ARGUMENTS] = {0};
    int in_order = 0;
    for (bool is_closed = !scan_mark(in, '(') || scan_mark(in, ')'); !is_closed;) {
        int place = 0;
        if (read_name(in, kind, &in_order, &place) != INSTEP_OK) {
            return with_arguments(INSTEP_ERROR_ARGUMENT, kind);
        }
        if (is_given[place]) {
            return FAIL(INSTEP_ERROR_ARGUMENT, "%s is given twice", kind->arguments[place].name);
        }
        is_given[place] = true;
        TRY(read_value(in, &kind->arguments[place], callbacks, typed, &typed->values[place]));
        TRY(read_separator(in, ')', &is_closed));
    }
    in->blamed = start;
    for (int i = 0; i < MAX_ARGUMENTS && kind->arguments[i].name; i++) {
        const argument *wanted = &kind->arguments[i];
        if (!is_given[i] && wanted->initial == REQUIRED) {
            return with_arguments(FAIL(INSTEP_ERROR_ARGUMENT, "%s is missing", wanted->name), kind);
        }
        typed->values[i] = is_given[i] ? typed->values[i] : wanted->initial;
    }
    return INSTEP_OK;
}
