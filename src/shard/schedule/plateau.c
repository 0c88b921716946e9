#include "shard/schedule/plateau.h"

#include <math.h>

void plateau_start(plateau *watch)
{
    watch->record = (plateau_record){.scale = 1, .best = watch->maximizes ? -INFINITY : INFINITY};
}

// A NaN is not.
static bool is_better(const plateau *watch, double metric)
{
    const double best = watch->record.best;
    const double margin = watch->maximizes ? watch->threshold : -watch->threshold;
    const double to_beat = watch->is_absolute ? best + margin : best * (1 + margin);
    return watch->maximizes ? metric > to_beat : metric < to_beat;
}

static void reduce(plateau *watch, double set)
{
    const double present = set * watch->record.scale;
    const double lowered = fmax(present * watch->factor, watch->min_value);
    if (present - lowered > watch->eps) {
        watch->record.scale = lowered / set;
    }
}

void plateau_report(plateau *watch, double set, double metric)
{
    plateau_record *record = &watch->record;
    record->bad_reports++;
    if (is_better(watch, metric)) {
        record->best = metric;
        record->bad_reports = 0;
    }
    if (record->cooldown_left > 0) {
        record->cooldown_left--;
        record->bad_reports = 0;
    }
    if ((double)record->bad_reports > watch->patience) {
        reduce(watch, set);
        record->cooldown_left = (int64_t)fmin(watch->cooldown, 0x1p62);
        record->bad_reports = 0;
    }
}

double plateau_least_scale(const plateau *watch, double set)
{
    // A reduction of more than eps leaves more than this.
    const double left = watch->eps * watch->factor / (1 - watch->factor);
    const double scale = watch->record.scale;
    return set > 0 ? fmin(scale, fmax(watch->min_value, left) / set) : scale;
}
