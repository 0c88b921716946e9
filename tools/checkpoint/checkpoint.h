// What the actions of `instep checkpoint` share.
#pragma once

#include "command.h"
#include "report.h"

#include <instep/files.h>

// The operands. The action's own name is the first.
enum { PATH_OPERAND = 1, FILE_OPERAND };

#define ABOUT_PATH "PATH is a folder of checkpoints, or one checkpoint."

extern const command inspect_action;
extern const command verify_action;
extern const command export_action;

// Checks that `last` is the last operand, and runs `action` on the list of what is at the path.
// Returns the exit status.
int with_checkpoints(const arguments *given, int last,
                     int (*action)(const arguments *given, const instep_checkpoint_list *list));

instep_checkpoint_entry entry_at(const instep_checkpoint_list *list, int64_t index);

// Its name, path and step, and a state of "unfinished" or "finished".
json_t *entry_as_json(const instep_checkpoint_entry *entry);

// Opens the newest that is finished and not damaged, and warns of those before it, which
// `passed_over` counts. Unless it `verifies`, only a manifest can show damage. Null if there is
// none; it has then said why.
instep_checkpoint *open_newest(const arguments *given, const instep_checkpoint_list *list,
                               bool verifies, int64_t *passed_over);

// Says so, and returns the exit status.
int found_none(const arguments *given, const char *kind);

// These two print any control character as an escape. A line gets its line break here.
__attribute__((format(printf, 2, 3))) void print_line(FILE *stream, const char *format, ...);
void print_report(const json_t *report);

// A hyperparameter comes out as it was typed.
#define REAL_DIGITS JSON_REAL_PRECISION(15)
