// The ranks' speeds as text: "2, 1, 1", "2:1:1" or "2, 1*2".
#pragma once

#include "base/status.h"

// Fills in one speed for each rank. A lone number is every rank's, and sets `is_lone`. A world of
// one takes any list, as its rank has nobody to share with. `name` is the text's, for messages.
instep_status speed_list_read(const char *name, const char *text, int ranks, double *speeds,
                              bool *is_lone);
