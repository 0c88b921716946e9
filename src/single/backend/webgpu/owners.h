// Which device each buffer of instep's was allocated on. WebGPU has no call that tells.
#pragma once

#include "single/backend/backend.h"

instep_status owners_add(const void *buffer, const instep_device *root);
void owners_remove(const void *buffer);

// Null for a buffer of the caller's.
const instep_device *owner_of(const void *buffer);
