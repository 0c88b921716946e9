// Writes the C that kernels/update/rule.h includes. Every operation gets a variable of its own, so
// the three compilers have no precedence or promotion to differ in, and no macro repeats any work.
#include "single/rules/translation.h"

FILE *section_code(const translation *self)
{
    return self->within == PER_TENSOR ? self->per_tensor : self->per_element;
}

static const char *number_type(const translation *self)
{
    return self->within == PER_TENSOR ? "double" : "real";
}

void write_line(const translation *self, int line)
{
    fprintf(section_code(self), "#line %d \"%s\"\n", line, self->rule->name);
}

static void write_name(FILE *out, section within, const term *name)
{
    if (name->kind == SYMBOL_OPTION || name->kind == SYMBOL_CONSTANT) {
        fprintf(out, "%svalues[%d]", within == PER_TENSOR ? "tensor->" : "", name->index);
    } else if (name->kind == SYMBOL_CARRIED) {
        fprintf(out, "tensor->carried[%d]", name->index);
    } else if (name->kind == SYMBOL_LOCAL) {
        // The prefix keeps it from every keyword and macro.
        fprintf(out, "own_%s", name->text);
    } else if (name->index >= ARRAY_STATE) {
        fprintf(out, "it->state[%d]", name->index - ARRAY_STATE);
    } else {
        fprintf(out, "%s->%s", name->kind == SYMBOL_FACT ? "tensor" : "it", name->text);
    }
}

// A truth counts as 1 or 0, and a number is true unless it is 0.
static void write_operand(const translation *self, const expression *whole, int index,
                          bool as_truth)
{
    FILE *out = section_code(self);
    const term *part = &whole->terms[index];
    const bool is_truth = gives_truth(part->does);
    if (part->does == TERM_NUMBER || (is_truth && !as_truth)) {
        fprintf(out, "%s(%s)", as_truth ? "(" : "", number_type(self));
    } else if (as_truth && !is_truth) {
        fputs("(", out);
    }
    if (part->does == TERM_NAME) {
        write_name(out, self->within, part);
    } else if (part->does != TERM_NUMBER) {
        fprintf(out, "term_%d", self->terms_written + index);
    } else if (isinf(part->number)) {
        fputs("FP64_INFINITY", out);
    } else {
        // Without a point, C would read 010 as eight.
        fprintf(out, "%s%s", part->text, strpbrk(part->text, ".eE") ? "" : ".0");
    }
    if (as_truth && !is_truth) {
        fputs(" != 0)", out);
    }
}

static void write_operations(const translation *self, const expression *whole)
{
    FILE *out = section_code(self);
    for (int i = 0; i < whole->count; i++) {
        const term *part = &whole->terms[i];
        if (part->operand_count == 0) {
            continue;
        }
        const bool is_call = part->does == TERM_CALL;
        const bool is_infix = !is_call && part->operand_count == 2;
        fprintf(out, "const %s term_%d = %s(", gives_truth(part->does) ? "bool" : number_type(self),
                self->terms_written + i, is_infix ? "" : part->text);
        write_operand(self, whole, part->operands[0], takes_truths(part->does));
        if (part->operand_count == 2) {
            fprintf(out, " %s ", is_call ? "," : part->text);
            write_operand(self, whole, part->operands[1], takes_truths(part->does));
        }
        fputs("); ", out);
    }
}

static void write_result(translation *self, const expression *whole, bool as_truth, const char *end)
{
    write_operand(self, whole, whole->count - 1, as_truth);
    fputs(end, section_code(self));
    self->terms_written += whole->count;
}

void write_assignment(translation *self, const term *target, bool declares, const expression *value)
{
    FILE *out = section_code(self);
    write_operations(self, value);
    if (declares) {
        fprintf(out, "__attribute__((unused)) %s ", number_type(self));
    }
    write_name(out, self->within, target);
    fputs(" = ", out);
    write_result(self, value, false, ";\n");
}

void write_norm(translation *self, int constant, const expression *value)
{
    const int norm = present_pass(self)->norms;
    write_operations(self, value);
    fprintf(self->per_element, "it->norms[%d] = ", norm);
    write_result(self, value, false, ";\n");
    fprintf(self->per_tensor, "if (pass == %d) { tensor->values[%d] = tensor->norms[%d]; }\n",
            self->pass + 1, constant, norm);
}

void write_if(translation *self, const expression *test)
{
    write_operations(self, test);
    fputs("if (", section_code(self));
    write_result(self, test, true, ") {\n");
}

void write_copy(const translation *self, const term *source, int constant)
{
    // The evaluation sees the constants that the last step left.
    const int pass = self->within == EVALUATION ? self->rule->pass_count - 1 : self->pass;
    fprintf(self->per_tensor, "if (pass == %d) { tensor->values[%d] = ", pass, constant);
    write_name(self->per_tensor, PER_TENSOR, source);
    fputs("; }\n", self->per_tensor);
}

void write_rule(FILE *out, const update_rule *rule, const char *per_tensor, const char *per_element)
{
    fprintf(out, "enum { RULE_VALUES = %d };\n", rule->value_count);
    fputs("FUNCTION unsigned rule_writes(int pass) { return ", out);
    for (int pass = 0; pass < rule->pass_count; pass++) {
        fprintf(out, "pass == %d ? %uU : ", pass, rule->passes[pass].writes);
    }
    fprintf(out, "pass == %d ? %uU : 0U; }\n", PASS_EVALUATE, rule->evaluation.writes);
    fputs("FUNCTION int rule_norms(int pass) { (void)pass; return ", out);
    for (int pass = 0; pass < rule->pass_count; pass++) {
        fprintf(out, "pass == %d ? %d : ", pass, rule->passes[pass].norms);
    }
    fprintf(out,
            "0; }\n"
            "FUNCTION void rule_per_tensor(int pass, tensor_scope *tensor) {\n"
            "(void)pass; (void)tensor;\n%s}\n"
            "FUNCTION void rule_per_element(int pass, const real *values, element *it) {\n"
            "(void)pass; (void)values; (void)it;\n%s}\n",
            per_tensor, per_element);
}
