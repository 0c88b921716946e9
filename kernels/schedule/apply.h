// Copies the table of settings and options, with the scheduled values in place of those set.
#ifndef SCHEDULE_APPLY_H
#define SCHEDULE_APPLY_H

#include "calculator/instructions.h"
#include "schedule/stretch.h"
#include "update/tables.h"

enum { APPLY_THREADS = CALCULATOR_THREADS };

// On WebGPU, the registers that stretch_value is given. The stretch's nine doubles come first.
enum { REGISTER_CURVE = 9, REGISTER_ROLE, REGISTER_STEP, REGISTER_SET, STRETCH_REGISTERS };

// A slot is a place in that table, counted in doubles.
typedef struct apply_parameters {
    i64 slots;
} apply_parameters;

// A slot's stretches are those from firsts[slot] to firsts[slot + 1]. The table also holds
// integers, so it is copied as bits.
FUNCTION u64 scheduled_slot(GLOBAL const stretch *parts, GLOBAL const i64 *firsts,
                            GLOBAL const verdict *decided, GLOBAL const u64 *settings, i64 slot)
{
    const i64 count = firsts[slot + 1] - firsts[slot];
    if (count == 0) {
        return settings[slot];
    }
    return double_bits(scheduled_value(parts + firsts[slot], count, (double)decided->steps,
                                       bits_double(settings[slot])));
}

#endif
