// generate_rule NAME FILE.rule OUTPUT.h
// The build runs this on each built-in rule, to compile for the CPU what the other backends compile
// at run time.
#include "single/rules/tokens.h"
#include "single/rules/translate.h"

#include <errno.h>
#include <stdio.h>

static instep_status close_file(FILE *file, const char *path)
{
    const bool is_sound = file && !ferror(file);
    if (!file || fclose(file) != 0 || !is_sound) {
        return FAIL(INSTEP_ERROR_FILE, "%s: %s", path, strerror(errno));
    }
    return INSTEP_OK;
}

static instep_status generate(const char *name, const char *source, const char *target)
{
    // One byte too many, so that the translator sees a text that is too long.
    static char text[MAX_RULE_BYTES + 2];
    FILE *in = fopen(source, "rb");
    text[in ? fread(text, 1, sizeof text - 1, in) : 0] = '\0';
    TRY(close_file(in, source));

    update_rule rule;
    TRY(rule_translate(name, text, true, &rule));
    FILE *out = fopen(target, "w");
    if (out) {
        // In two parts, or clang-tidy would take the words for this file's own.
        fprintf(out, "// NO%s\n%s// NO%s\n", "LINTBEGIN", rule.code, "LINTEND");
    }
    rule_free(&rule);
    return close_file(out, target);
}

int main(int argc, char **argv)
{
    if (argc != 4) {
        fputs("usage: generate_rule NAME FILE.rule OUTPUT.h\n", stderr);
        return 2;
    }
    if (generate(argv[1], argv[2], argv[3]) != INSTEP_OK) {
        fprintf(stderr, "%s\n", instep_error_message());
        return 1;
    }
    return 0;
}
