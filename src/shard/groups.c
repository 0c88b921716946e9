// Groups, and hyperparameters by name.
#include "base/arithmetic.h"
#include "base/array.h"
#include "base/text.h"
#include "shard/engine.h"

// In the order of step_settings, which starts with these doubles.
const hyperparameter optimizer_settings[] = {
    {"max_grad_norm", INFINITY, LIMIT},
    {"skip_nonfinite", 1, FLAG},
    {"max_skips", 100, LIMIT},
    {"divisor", 1, POSITIVE},
};
const int optimizer_setting_count = COUNT_OF(optimizer_settings);

_Static_assert(offsetof(step_settings, takes_mean) == COUNT_OF(optimizer_settings) * sizeof(double),
               "every double in step_settings has a name");

static void settings_put(step_settings *settings, int index, double value)
{
    memcpy((char *)settings + index * sizeof value, &value, sizeof value);
}

double settings_get(const step_settings *settings, int index)
{
    double value = 0;
    memcpy(&value, (const char *)settings + index * sizeof value, sizeof value);
    return value;
}

void settings_reset(step_settings *settings)
{
    for (int i = 0; i < optimizer_setting_count; i++) {
        settings_put(settings, i, optimizer_settings[i].initial);
    }
}

double *group_options(const instep_optimizer *optimizer, int32_t group)
{
    return optimizer->options + (int64_t)group * MAX_OPTIONS;
}

unsigned group_states(const instep_optimizer *optimizer, int32_t group)
{
    const parameter_group *members = &optimizer->groups[group];
    return members->held_states |
           members->named->rule->needed_states(group_options(optimizer, group));
}

static instep_status check_together(const instep_optimizer *optimizer, int32_t group,
                                    const double *values)
{
    const named_rule *named = optimizer->groups[group].named;
    const char *objection = named->rule->objection(values);
    return objection
               ? FAIL(INSTEP_ERROR_ARGUMENT, "group %d (%s): %s", group, named->name, objection)
               : INSTEP_OK;
}

instep_status groups_check_options(const instep_optimizer *optimizer)
{
    for (int32_t group = 0; group < optimizer->group_count; group++) {
        TRY(check_together(optimizer, group, group_options(optimizer, group)));
    }
    return INSTEP_OK;
}

instep_status groups_check_committed(const instep_optimizer *optimizer)
{
    for (int32_t group = 0; group < optimizer->group_count; group++) {
        const parameter_group *members = &optimizer->groups[group];
        if (!members->is_committed) {
            return FAIL(INSTEP_ERROR_ORDER,
                        "group %d is new; call instep_optimizer_commit again first", group);
        }
        const unsigned missing = group_states(optimizer, group) & ~members->held_states;
        if (missing) {
            return FAIL(INSTEP_ERROR_ORDER,
                        "group %d now needs the state %s; call instep_optimizer_commit again first",
                        group, members->named->rule->states[__builtin_ctz(missing)]);
        }
    }
    return INSTEP_OK;
}

instep_status instep_optimizer_add_group(instep_optimizer *optimizer, const char *rule,
                                         int32_t *group)
{
    TRY(optimizer_check_between_steps(optimizer, "add a group"));
    REFUSE_NULL(rule);
    const int32_t number = optimizer->group_count;
    TRY(RESERVE(optimizer->groups, optimizer->group_capacity, number + 1));
    TRY(RESERVE(optimizer->options, optimizer->option_capacity, (number + 1L) * MAX_OPTIONS));
    optimizer->groups[number] = (parameter_group){0};
    TRY(rule_find(rule, &optimizer->groups[number].named, group_options(optimizer, number)));
    optimizer->group_count++;
    if (group) {
        *group = number;
    }
    return INSTEP_OK;
}

// ---- By name

static instep_status refuse_name(const instep_optimizer *optimizer, int32_t group, const char *name)
{
    char shared[256] = "";
    for (int i = 0; i < optimizer_setting_count; i++) {
        APPEND_TO_LIST(shared, optimizer_settings[i].name);
    }
    if (group == INSTEP_ALL) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "\"%s\" needs a group; the optimizer as a whole has only %s", name, shared);
    }
    const named_rule *named = optimizer->groups[group].named;
    char own[512] = "";
    for (int i = 0; i < named->rule->option_count; i++) {
        APPEND_TO_LIST(own, named->rule->options[i].name);
    }
    return FAIL(
        INSTEP_ERROR_ARGUMENT,
        "group %d (%s) has no hyperparameter \"%s\"; it has %s; and with INSTEP_ALL for the "
        "group there are %s",
        group, named->name, name, own, shared);
}

static instep_status find_option(const instep_optimizer *optimizer, int32_t group, const char *name,
                                 int *index)
{
    if (group < INSTEP_ALL || group >= optimizer->group_count) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "there is no group %d; the optimizer has %d", group,
                    optimizer->group_count);
    }
    if (group == INSTEP_ALL) {
        return refuse_name(optimizer, group, name);
    }
    const update_rule *rule = optimizer->groups[group].named->rule;
    *index = hyperparameter_find(rule->options, rule->option_count, name);
    return *index < 0 ? refuse_name(optimizer, group, name) : INSTEP_OK;
}

static int find_setting(int32_t group, const char *name)
{
    return group == INSTEP_ALL
               ? hyperparameter_find(optimizer_settings, optimizer_setting_count, name)
               : -1;
}

// Writes the group's options, as they would be after the change, to `values`.
static instep_status try_option(const instep_optimizer *optimizer, int32_t group, const char *name,
                                double value, double *values)
{
    int index = 0;
    TRY(find_option(optimizer, group, name, &index));
    const parameter_group *members = &optimizer->groups[group];
    const update_rule *rule = members->named->rule;
    if (hyperparameter_check(&rule->options[index], value) != INSTEP_OK) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "group %d (%s): %s", group, members->named->name,
                    instep_error_message());
    }
    memmove(values, group_options(optimizer, group), MAX_OPTIONS * sizeof *values);
    values[index] = value + 0.0; // Makes -0 a plain 0: the ranks compare bits.
    if (rule->needed_states(values) & ~members->held_states) {
        TRY(optimizer_check_between_steps(optimizer, "set a value that needs another commit"));
    }
    // Before the commit, options may be set in any order.
    return members->is_committed ? check_together(optimizer, group, values) : INSTEP_OK;
}

instep_status instep_optimizer_set(instep_optimizer *optimizer, int32_t group, const char *name,
                                   double value)
{
    TRY(optimizer_check(optimizer));
    REFUSE_NULL(name);
    const int setting = find_setting(group, name);
    if (setting >= 0) {
        TRY(hyperparameter_check(&optimizer_settings[setting], value));
        settings_put(&optimizer->settings, setting, value + 0.0);
        return INSTEP_OK;
    }
    const bool every = group == INSTEP_ALL && optimizer->group_count > 0;
    const int32_t first = every ? 0 : group;
    const int32_t count = every ? optimizer->group_count : 1;
    // All groups change, or none.
    for (int32_t i = 0; i < count; i++) {
        double trial[MAX_OPTIONS];
        TRY(try_option(optimizer, first + i, name, value, trial));
    }
    for (int32_t i = 0; i < count; i++) {
        TRY(try_option(optimizer, first + i, name, value, group_options(optimizer, first + i)));
    }
    return INSTEP_OK;
}

instep_status instep_optimizer_get(const instep_optimizer *optimizer, int32_t group,
                                   const char *name, double *value)
{
    TRY(optimizer_check(optimizer));
    REFUSE_NULL(name);
    REFUSE_NULL(value);
    int index = find_setting(group, name);
    if (index >= 0) {
        *value = settings_get(&optimizer->settings, index);
        return INSTEP_OK;
    }
    TRY(find_option(optimizer, group, name, &index));
    *value = group_options(optimizer, group)[index];
    return INSTEP_OK;
}
