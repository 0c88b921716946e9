// Delete this file when the schedules land.
#include "shard/schedules.h"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#define WEAK __attribute__((weak))
WEAK instep_status schedules_ask_callbacks(instep_optimizer *optimizer)
{
    return INSTEP_OK;
}
WEAK instep_status schedules_apply(instep_optimizer *optimizer, instep_memory *settings)
{
    *settings = fused_step_tables(optimizer->update)->settings;
    return INSTEP_OK;
}
WEAK instep_status schedules_prepare(instep_optimizer *optimizer, const fused_step *update)
{
    return INSTEP_OK;
}
WEAK instep_status schedules_check_value(const instep_optimizer *optimizer, int32_t group,
                                         int index, double value)
{
    return INSTEP_OK;
}
WEAK void schedules_state(const instep_optimizer *optimizer, FILE *out)
{
}
WEAK uint64_t schedules_fingerprint(const instep_optimizer *optimizer)
{
    return 0;
}
WEAK int64_t schedules_table_bytes(const instep_optimizer *optimizer)
{
    return 0;
}
WEAK void schedules_free(instep_optimizer *optimizer)
{
}
