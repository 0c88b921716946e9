#include "command.h"

#include <instep/status.h>

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void complain(const command *chosen, const char *format, ...)
{
    char line[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(line, sizeof line, format, values);
    va_end(values);
    fprintf(stderr, "instep: %s\nSee `instep %s%s--help`.\n", line, chosen ? chosen->name : "",
            chosen ? " " : "");
}

int library_failed(void)
{
    fprintf(stderr, "instep: %s\n", instep_error_message());
    return EXIT_FAILURE;
}

static int count_options(const command *chosen)
{
    int count = 0;
    while (count < MAX_OPTIONS && chosen->options[count].name) {
        count++;
    }
    return count;
}

// The position of the option that the first `length` characters of `word` name, or -1.
static int find_option(const command *chosen, const char *word, size_t length)
{
    for (int i = 0; i < count_options(chosen); i++) {
        const char *name = chosen->options[i].name;
        if (strlen(name) == length && strncmp(name, word, length) == 0) {
            return i;
        }
    }
    return -1;
}

// Reads the option that `words` starts with. Returns how many words it took, or 0 if it is wrong.
static int read_option(char *const *words, arguments *given)
{
    const command *chosen = given->command;
    const size_t length = strcspn(words[0], "=");
    const int position = find_option(chosen, words[0], length);
    if (position < 0) {
        complain(chosen, "%s does not take \"%s\"", chosen->name, words[0]);
        return 0;
    }
    const bool is_joined = words[0][length] == '=';
    const option *wanted = &chosen->options[position];
    if (!wanted->placeholder[0]) {
        if (is_joined) {
            complain(chosen, "%s takes no value", wanted->name);
            return 0;
        }
        given->values[position] = "";
        return 1;
    }
    if (given->values[position] && strstr(wanted->placeholder, "...")) {
        complain(chosen, "%s is given twice; give it once, with commas: %s %s", wanted->name,
                 wanted->name, wanted->placeholder);
        return 0;
    }
    const char *value = is_joined ? words[0] + length + 1 : words[1];
    if (!value || !value[0] || (!is_joined && strncmp(value, "--", 2) == 0)) {
        complain(chosen, "%s needs a value: %s %s", wanted->name, wanted->name,
                 wanted->placeholder);
        return 0;
    }
    given->values[position] = value;
    return is_joined ? 1 : 2;
}

static int read_operand(const char *word, arguments *given)
{
    if (given->operand_count == MAX_OPERANDS) {
        complain(given->command, "there are more than %d arguments; put them in a file",
                 MAX_OPERANDS);
        return 0;
    }
    given->operands[given->operand_count++] = word;
    return 1;
}

bool read_arguments(const command *chosen, char *const *words, arguments *given)
{
    *given = (arguments){.command = chosen};
    while (*words) {
        int taken = 1;
        if (strcmp(*words, "--json") == 0) {
            given->json = true;
        } else if (strcmp(*words, "--help") == 0 || strcmp(*words, "-h") == 0) {
            given->help = true;
        } else if (strcmp(*words, "--version") == 0) {
            given->version = true;
        } else if (chosen->operands && (**words != '-' || strcmp(*words, "-") == 0)) {
            taken = read_operand(*words, given);
        } else {
            taken = read_option(words, given);
        }
        if (taken == 0) {
            return false;
        }
        words += taken;
    }
    return true;
}

bool read_integer(const arguments *given, int position, int least, int most, int *value)
{
    const char *text = given->values[position];
    if (!text) {
        return true;
    }
    char *end = NULL;
    const long number = strtol(text, &end, 10);
    const bool has_digits = end != text;
    while (isspace((unsigned char)*end)) {
        end++;
    }
    if (!has_digits || *end || number < least || number > most) {
        complain(given->command, "%s is \"%s\"; it accepts a whole number from %d to %d",
                 given->command->options[position].name, text, least, most);
        return false;
    }
    *value = (int)number;
    return true;
}

static void print_option(option shown, int width)
{
    printf("  %s %-*s %s\n", shown.name, width - (int)strlen(shown.name), shown.placeholder,
           shown.help);
}

void print_help(const command *chosen)
{
    printf("Usage: instep %s%s%s [options]\n\n%s\n\nOptions:\n", chosen->name,
           chosen->operands ? " " : "", chosen->operands ? chosen->operands : "",
           chosen->description);
    int width = (int)strlen("--version");
    for (int i = 0; i < count_options(chosen); i++) {
        const option *each = &chosen->options[i];
        const int length = (int)(strlen(each->name) + strlen(each->placeholder));
        width = length > width ? length : width;
    }
    for (int i = 0; i < count_options(chosen); i++) {
        print_option(chosen->options[i], width + 1);
    }
    print_option((option){"--json", "", "Print one JSON object, on one line."}, width + 1);
    print_option((option){"--help", "", "Print this help."}, width + 1);
    print_option((option){"--version", "", "Print instep's version."}, width + 1);
}
