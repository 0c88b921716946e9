#include "collective/affinity/cpu_mask.h"

#include "base/text.h"

#include <string.h>

bool cpu_mask_has(const cpu_mask *mask, int cpu)
{
    return cpu < MAX_CPUS && (mask->words[cpu / CPUS_PER_WORD] >> (cpu % CPUS_PER_WORD) & 1);
}

void cpu_mask_add(cpu_mask *mask, int cpu)
{
    if (cpu < MAX_CPUS) {
        mask->words[cpu / CPUS_PER_WORD] |= 1UL << (cpu % CPUS_PER_WORD);
    }
}

int cpu_mask_count(const cpu_mask *mask)
{
    return cpu_mask_overlap(mask, mask);
}

bool cpu_mask_equal(const cpu_mask *a, const cpu_mask *b)
{
    return memcmp(a->words, b->words, sizeof a->words) == 0;
}

cpu_mask cpu_mask_and(const cpu_mask *a, const cpu_mask *b)
{
    cpu_mask both;
    for (int i = 0; i < CPU_MASK_WORDS; i++) {
        both.words[i] = a->words[i] & b->words[i];
    }
    return both;
}

cpu_mask cpu_mask_or(const cpu_mask *a, const cpu_mask *b)
{
    cpu_mask either;
    for (int i = 0; i < CPU_MASK_WORDS; i++) {
        either.words[i] = a->words[i] | b->words[i];
    }
    return either;
}

int cpu_mask_overlap(const cpu_mask *a, const cpu_mask *b)
{
    int count = 0;
    for (int i = 0; i < CPU_MASK_WORDS; i++) {
        const unsigned long both = a->words[i] & b->words[i];
        count += both ? __builtin_popcountl(both) : 0;
    }
    return count;
}

void cpu_mask_format(const cpu_mask *mask, char *text, size_t capacity)
{
    text[0] = '\0';
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!cpu_mask_has(mask, cpu)) {
            continue;
        }
        char range[32];
        FORMAT_TEXT(range, "%s%d", text[0] ? "," : "", cpu);
        const int first = cpu;
        while (cpu_mask_has(mask, cpu + 1)) {
            cpu++;
        }
        if (cpu > first) {
            APPEND_TEXT(range, "-%d", cpu);
        }
        if (strlen(text) + strlen(range) + sizeof ",..." > capacity) {
            append_text(text, capacity, ",...");
            return;
        }
        append_text(text, capacity, "%s", range);
    }
}
