// The `instep` command.
#include "command.h"
#include "report.h"

#include <instep/status.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const command check_command;
extern const command checkpoint_command;
extern const command info_command;
extern const command plan_command;
extern const command topology_command;

static const command *const commands[] = {&check_command, &checkpoint_command, &info_command,
                                          &plan_command,  &topology_command,   NULL};

static int print_overview(FILE *stream, int exit_status)
{
    fputs("Usage: instep COMMAND [options]\n\nCommands:\n", stream);
    for (const command *const *row = commands; *row; row++) {
        fprintf(stream, "  %-12s %s\n", (*row)->name, (*row)->summary);
    }
    fputs("\nEach takes --json, --help and --version.\n", stream);
    return exit_status;
}

static int print_version(void)
{
    printf("instep %s\n", instep_version());
    return EXIT_SUCCESS;
}

// The subcommand that the first operand names, or else `chosen`. That operand stays the first.
static const command *find_action(const command *chosen, char *const *words)
{
    while (*words && **words == '-') {
        words++;
    }
    for (const command *const *row = chosen->actions; *words && row && *row; row++) {
        if (strcmp(*words, strchr((*row)->name, ' ') + 1) == 0) {
            return *row;
        }
    }
    return chosen;
}

static int run_command(const command *chosen, char *const *words)
{
    arguments given;
    if (!read_arguments(chosen, words, &given)) {
        return EXIT_USAGE;
    }
    if (given.help) {
        print_help(chosen);
        return EXIT_SUCCESS;
    }
    return given.version ? print_version() : chosen->run(&given);
}

static int dispatch(const char *name, char *const *words)
{
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        return print_overview(stdout, EXIT_SUCCESS);
    }
    if (strcmp(name, "--version") == 0) {
        return print_version();
    }
    for (const command *const *row = commands; *row; row++) {
        if (strcmp(name, (*row)->name) == 0) {
            return run_command(find_action(*row, words), words);
        }
    }
    complain(NULL, "there is no command \"%s\"", name);
    return EXIT_USAGE;
}

int main(int argc, char **argv)
{
    json_set_alloc_funcs(allocate_or_exit, free);
    const int status = argc < 2 ? print_overview(stderr, EXIT_USAGE) : dispatch(argv[1], argv + 2);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fprintf(stderr, "instep: cannot write the output: %s\n", strerror(errno));
        return EXIT_FAILURE;
    }
    return status;
}
