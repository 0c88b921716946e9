#include "single/update/variant.h"

#include "update/wrappers.h"

enum {
    GRADIENT = ARRAY_BIT(ARRAY_GRADIENT),
    WEIGHTS = ARRAY_BIT(ARRAY_WEIGHTS),
    REMAINDER = ARRAY_BIT(ARRAY_REMAINDER),
    SLOW = ARRAY_BIT(ARRAY_SLOW),
    AVERAGE = ARRAY_BIT(ARRAY_AVERAGE),
};

bool variant_equals(const update_variant *a, const update_variant *b)
{
    return a->rule == b->rule && a->is_perturbed == b->is_perturbed &&
           memcmp(a->formats, b->formats, sizeof a->formats) == 0;
}

instep_dtype variant_real_type(const update_variant *variant)
{
    return variant->formats[ARRAY_WEIGHTS] == FP64 ? INSTEP_FP64 : INSTEP_FP32;
}

static unsigned held_arrays(const update_variant *variant)
{
    unsigned held = 0;
    for (int array = 0; array < ARRAY_COUNT; array++) {
        held |= variant->formats[array] != ABSENT ? ARRAY_BIT(array) : 0;
    }
    return held;
}

static rule_pass with_wrappers(rule_pass work, unsigned held)
{
    const unsigned wrappers = held & (SLOW | AVERAGE);
    work.reads |= wrappers ? wrappers | WEIGHTS : 0;
    work.writes |= wrappers | (held & SLOW ? WEIGHTS : 0);
    return work;
}

static rule_pass work_of(const update_variant *variant, int pass, unsigned held)
{
    const update_rule *rule = variant->rule;
    const int own_passes = held & GRADIENT ? rule->pass_count : 0;
    const rule_pass none = {0};
    switch (pass) {
    case PASS_WRAP:
        return own_passes == 0 ? with_wrappers(none, held) : none;
    case PASS_REMEMBER:
        return (rule_pass){.reads = WEIGHTS, .writes = SLOW};
    case PASS_EVALUATE:
        return (rule_pass){.reads = rule->evaluation.reads,
                           .writes = rule->evaluation.writes & WEIGHTS};
    case PASS_AVERAGE:
        return held & AVERAGE ? (rule_pass){.reads = AVERAGE, .writes = WEIGHTS} : none;
    case PASS_PERTURB:
        return variant->is_perturbed ? (rule_pass){.reads = WEIGHTS | GRADIENT, .writes = WEIGHTS}
                                     : none;
    default:
        if (pass >= own_passes) {
            return none;
        }
        return pass == own_passes - 1 ? with_wrappers(rule->passes[pass], held)
                                      : rule->passes[pass];
    }
}

pass_plan variant_plan(const update_variant *variant, int pass)
{
    const unsigned held = held_arrays(variant);
    rule_pass work = work_of(variant, pass, held);
    work.reads |= work.reads & WEIGHTS ? REMAINDER : 0;
    work.writes |= work.writes & WEIGHTS && !pass_only_shows(pass) ? REMAINDER : 0;
    pass_plan plan = {0, (u32)pass, work.reads & held, work.writes & held, (u32)work.norms};
    for (int array = 0; array < ARRAY_COUNT; array++) {
        plan.formats |= (u64)variant->formats[array] << 4 * array;
    }
    return plan;
}
