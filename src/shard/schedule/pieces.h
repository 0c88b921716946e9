// The pieces that a schedule's text can name: their arguments, and the stretches that they become.
#pragma once

#include "shard/schedule/schedule.h"
#include "single/rules/rules.h"

enum { MAX_ARGUMENTS = 8, MAX_MILESTONES = 256 };

typedef enum argument_form {
    FORM_REAL,
    FORM_WHOLE,
    FORM_WORD, // Its value is the word's place among the choices.
    FORM_FLAG,
    FORM_MILESTONES,
    FORM_CALLBACK,
} argument_form;

// For an argument's default. The piece works out an optional one for itself.
#define REQUIRED INFINITY
#define OPTIONAL NAN

typedef struct argument {
    const char *name;
    double initial;
    argument_form form;
    value_range range;
    const char *const *choices; // They end with a null.
} argument;

// A piece as it was typed.
typedef struct piece {
    double values[MAX_ARGUMENTS];
    double milestones[MAX_MILESTONES];
    int milestone_count;
    const named_callback *callback;
    double length; // In steps. It starts as infinity, and is set by a piece that has an end.
} piece;

typedef struct piece_kind {
    const char *name;
    const char *other_name; // As PyTorch or transformers has it. May be null.
    instep_status (*build)(piece *typed, schedule *into);
    argument arguments[MAX_ARGUMENTS + 1]; // They end with a null name.
} piece_kind;

// They end with a null name.
extern const piece_kind piece_kinds[];
