// Carries offloaded state to the device and back, through a ring of staging buffers. One stream
// uploads, the device's own updates, and a third downloads, so both directions of the link are busy
// at once. Only events order them: the host does not wait.
//
//   for each cargo: ferry_bring, a launch, ferry_take_back
//   ferry_join
#pragma once

#include "single/update/cargo.h"

typedef struct ferry ferry;

// Makes none if no state is offloaded. Call ferry_destroy even if this fails, and synchronize the
// device before the first cargo.
instep_status ferry_create(holdings *held, const work_list *work, ferry **created);
void ferry_destroy(ferry *boat);

// The most bytes in a cargo.
int64_t ferry_room(const ferry *boat);

// Later work on the device's stream finds the cargo's hosted arrays from the `bases` set here.
instep_status ferry_bring(ferry *boat, const cargo *load, instep_memory bases[ARRAY_COUNT]);

// Once the work queued so far is done, copies back the arrays that `written` has ARRAY_BITs for.
instep_status ferry_take_back(ferry *boat, const cargo *load, unsigned written);

// Later work on the device's stream waits until everything is back. A null ferry is ignored.
instep_status ferry_join(ferry *boat);
