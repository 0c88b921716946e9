// Writes the code that the kernels include, in C or in WGSL. Every operation gets a variable of its
// own, so the compilers have no precedence or promotion to differ in, and no macro repeats any
// work.
#include "single/rules/translation.h"

FILE *section_code(const translation *self)
{
    return self->within == PER_TENSOR ? self->per_tensor : self->per_element;
}

static const dialect *dialect_of(const translation *self)
{
    return self->within == PER_TENSOR ? &c_per_tensor : self->element_dialect;
}

void write_line(const translation *self, int line)
{
    fprintf(section_code(self), "%s %d \"%s\"\n", dialect_of(self)->line, line, self->rule->name);
}

void write_section_start(const translation *self)
{
    fprintf(section_code(self), "if (%s == %d) {\n", dialect_of(self)->pass, self->pass);
}

static void write_name(FILE *out, const dialect *spoken, const term *name)
{
    if (name->kind == SYMBOL_OPTION || name->kind == SYMBOL_CONSTANT) {
        fprintf(out, "%s%d%s", spoken->value.before, name->index, spoken->value.after);
    } else if (name->kind == SYMBOL_CARRIED) {
        fprintf(out, "%scarried[%d]", spoken->scope, name->index);
    } else if (name->kind == SYMBOL_LOCAL) {
        // The prefix keeps it from every keyword and macro.
        fprintf(out, "own_%s", name->text);
    } else if (name->index >= ARRAY_STATE) {
        fprintf(out, "%sstate[%d]", spoken->scope, name->index - ARRAY_STATE);
    } else {
        fprintf(out, "%s%s", spoken->scope, name->text);
    }
}

static void write_operand(const translation *self, const expression *whole, int index,
                          bool as_truth)
{
    FILE *out = section_code(self);
    const dialect *spoken = dialect_of(self);
    const term *part = &whole->terms[index];
    wrapping conversion = {"", ""};
    if (gives_truth(part->does) != as_truth) {
        conversion = as_truth ? spoken->as_truth : spoken->as_number;
    }
    fputs(conversion.before, out);
    if (part->does == TERM_NAME) {
        write_name(out, spoken, part);
    } else if (part->does == TERM_NUMBER) {
        spoken->write_number(out, part);
    } else {
        fprintf(out, "term_%d", self->terms_written + index);
    }
    fputs(conversion.after, out);
}

static void write_operations(const translation *self, const expression *whole)
{
    FILE *out = section_code(self);
    const dialect *spoken = dialect_of(self);
    for (int i = 0; i < whole->count; i++) {
        const term *part = &whole->terms[i];
        if (part->operand_count == 0) {
            continue;
        }
        const char *own = spoken->function_for ? spoken->function_for(part) : NULL;
        const bool is_infix = !own && part->does != TERM_CALL && part->operand_count == 2;
        const char *prefix = is_infix ? "" : part->text;
        fprintf(out, "%s term_%d = %s(", gives_truth(part->does) ? spoken->truth : spoken->number,
                self->terms_written + i, own ? own : prefix);
        write_operand(self, whole, part->operands[0], takes_truths(part->does));
        if (part->operand_count == 2) {
            fprintf(out, " %s ", is_infix ? part->text : ",");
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
    const dialect *spoken = dialect_of(self);
    write_operations(self, value);
    if (declares) {
        fprintf(out, "%s ", spoken->variable);
    }
    write_name(out, spoken, target);
    fputs(" = ", out);
    write_result(self, value, false, ";\n");
}

void write_norm(translation *self, int constant, const expression *value)
{
    const int norm = present_pass(self)->norms;
    write_operations(self, value);
    fprintf(self->per_element, "%snorms[%d] = ", dialect_of(self)->scope, norm);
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
    write_name(self->per_tensor, &c_per_tensor, source);
    fputs("; }\n", self->per_tensor);
}

void write_c_rule(FILE *out, const update_rule *rule, const rule_bodies *bodies)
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
            bodies->per_tensor, bodies->per_element);
}

void write_wgsl_rule(FILE *out, const update_rule *rule, const rule_bodies *bodies)
{
    (void)rule;
    fprintf(out, "fn rule_per_element(which_pass: u32, it: ptr<function, element>) {\n%s}\n",
            bodies->per_element);
}
