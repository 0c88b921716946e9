// Sets of CPUs, by the operating system's numbers. Unlike hwloc's bitmaps they are plain values, so
// they can be sent to another rank.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    MAX_CPUS = 8192, // The most that Linux can be built for.
    CPUS_PER_WORD = sizeof(unsigned long) * CHAR_BIT,
    CPU_MASK_WORDS = MAX_CPUS / CPUS_PER_WORD,
};

typedef struct cpu_mask {
    unsigned long words[CPU_MASK_WORDS];
} cpu_mask;

bool cpu_mask_has(const cpu_mask *mask, int cpu);
void cpu_mask_add(cpu_mask *mask, int cpu);
int cpu_mask_count(const cpu_mask *mask);
bool cpu_mask_equal(const cpu_mask *a, const cpu_mask *b);
cpu_mask cpu_mask_and(const cpu_mask *a, const cpu_mask *b);
cpu_mask cpu_mask_or(const cpu_mask *a, const cpu_mask *b);

// How many CPUs are in both.
int cpu_mask_overlap(const cpu_mask *a, const cpu_mask *b);

// As in "0-7,16-23". A list that does not fit ends in "...".
void cpu_mask_format(const cpu_mask *mask, char *text, size_t capacity);
