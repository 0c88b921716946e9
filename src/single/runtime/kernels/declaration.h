// What an instep_kernel_source declares, with its options applied. It needs no device.
#pragma once

#include "single/runtime/kernels/reader.h"

#include <instep/kernel.h>

enum { DEFAULT_THREADS = 256 };

typedef struct element_type {
    const char *spellings[3]; // Messages use the first.
    instep_dtype dtype;
    bool is_real;
    int64_t least; // Of an integer.
    int64_t most;
    const char *in_c;    // As an array holds it.
    const char *in_wgsl; // As a scalar has it. Null if WGSL has nothing for it.
} element_type;

typedef struct define {
    word name;
    word text;                // The value as C and WGSL write it.
    const element_type *type; // If it is a type.
    bool is_real;
    instep_host_value value;
} define;

// Integer arithmetic, in postfix order. With no terms, it was not given.
enum { MAX_TERMS = 32 };
typedef struct formula {
    int count;
    struct term {
        char operation; // One of "+-*/"; or 'n' for the number `value`, or 's' for that slot.
        int64_t value;
    } terms[MAX_TERMS];
} formula;

typedef struct declared_argument {
    word name;
    const element_type *type;
    bool is_array;
    bool is_const;
    int memory; // An array's place among the arrays.
    formula length;
} declared_argument;

static inline instep_argument_kind argument_kind(const declared_argument *argument)
{
    if (argument->is_array) {
        return INSTEP_ARGUMENT_MEMORY;
    }
    return argument->type->is_real ? INSTEP_ARGUMENT_REAL : INSTEP_ARGUMENT_INTEGER;
}

// A launch's scalars are in slots of 8 bytes: the number of groups, then one for each argument.
enum { GROUP_COUNT_SLOT, FIRST_ARGUMENT_SLOT, MAX_SLOTS = 1 + INSTEP_MAX_KERNEL_ARGUMENTS };

typedef struct declaration {
    word name;
    char entry[sizeof(word) + 8]; // "cast" or "dot" itself is a word of some language's.
    int threads;
    int define_count;
    define defines[INSTEP_MAX_KERNEL_DEFINES];
    int argument_count;
    int array_count;
    declared_argument arguments[INSTEP_MAX_KERNEL_ARGUMENTS];
    formula groups;
    formula bytes;
} declaration;

// ---- declaration.c

// `declared` starts as zero.
instep_status declaration_read(const instep_kernel_source *source,
                               const instep_kernel_options *options, declaration *declared);

// Null, or -1, if there is none of that name.
const element_type *element_type_named(const char *name);
const define *define_named(const declaration *declared, const char *name);
int argument_named(const declaration *declared, const char *name);

// Refuses a name that is taken.
instep_status declaration_check_name(const declaration *declared, const reader *from,
                                     const char *name);

// ---- defines.c

// Either text may be null.
instep_status defines_read(const char *defaults, const char *chosen, declaration *declared);

// ---- formula.c

instep_status formula_read(reader *from, const declaration *declared, formula *result);

// False if it overflows, or divides by what is not positive.
bool formula_evaluate(const formula *evaluated, const instep_host_value *slots, int64_t *result);

// ---- c_writer.c and wgsl_writer.c: the whole text for a compiler, which is for free().

instep_status user_kernel_c(const declaration *declared, const instep_kernel_source *source,
                            char **text);
instep_status user_kernel_wgsl(const declaration *declared, const instep_kernel_source *source,
                               char **text);

// The compiler's log of that WGSL, with places counted from the starts of the source's texts.
instep_status wgsl_log_for_user(const instep_kernel_source *source, const char *log, char **text);
