#include "single/rules/dialect.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// ---- The C that CUDA, OpenCL and the host share

static void write_cast(FILE *out, const char *type, const term *number)
{
    if (isinf(number->number)) {
        fprintf(out, "(%s)FP64_INFINITY", type);
    } else {
        // Without a point, C would read 010 as eight.
        fprintf(out, "(%s)%s%s", type, number->text, strpbrk(number->text, ".eE") ? "" : ".0");
    }
}

static void write_double(FILE *out, const term *number)
{
    write_cast(out, "double", number);
}

static void write_real(FILE *out, const term *number)
{
    write_cast(out, "real", number);
}

const dialect c_per_tensor = {
    .number = "const double",
    .truth = "const bool",
    .variable = "__attribute__((unused)) double",
    .line = "#line",
    .pass = "pass",
    .scope = "tensor->",
    .value = {"tensor->values[", "]"},
    .as_number = {"(double)", ""},
    .as_truth = {"(", " != 0)"},
    .write_number = write_double,
};

const dialect c_per_element = {
    .number = "const real",
    .truth = "const bool",
    .variable = "__attribute__((unused)) real",
    .line = "#line",
    .pass = "pass",
    .scope = "it->",
    .value = {"values[", "]"},
    .as_number = {"(real)", ""},
    .as_truth = {"(", " != 0)"},
    .write_number = write_real,
};

// ---- WGSL, over the functions of kernels/update/rule.wgsl

// WGSL has no infinity, and refuses a text in which plain numbers alone would give one.
static void write_bits(FILE *out, const term *number)
{
    const float value = (float)number->number;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    fprintf(out, "number_of(0x%08" PRIx32 "u)", bits);
}

// WGSL's own `!=` and `sign` lose a NaN.
static const char *function_that_keeps_nan(const term *applied)
{
    if (applied->does == TERM_UNEQUAL) {
        return "differs";
    }
    return applied->does == TERM_CALL && strcmp(applied->text, "sign") == 0 ? "sign_of" : NULL;
}

const dialect wgsl_per_element = {
    .number = "let",
    .truth = "let",
    .variable = "var",
    .line = "// line",
    .pass = "which_pass", // `pass` is a reserved word.
    .scope = "(*it).",
    .value = {"rule_value(", ")"},
    .as_number = {"f32(", ")"},
    .as_truth = {"differs(", ", 0)"},
    .write_number = write_bits,
    .function_for = function_that_keeps_nan,
};
