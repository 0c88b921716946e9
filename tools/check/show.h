// The check's report, for people.
#pragma once

#include <jansson.h>
#include <stdbool.h>

// Of a large job it lists one host of each layout, unless `lists_all`.
void show_check(const json_t *report, bool lists_all);
