#pragma once

#include "checkpoint/model.h"

enum { V1_MODELS = 2, V1_SAVED_STEP = 5, V1_LATER_STEP = 9 };

#define V1_BLOB "epoch 3\0\xff position 1100"

// "main" and "lbfgs".
const char *v1_name(int index);
model v1_model(int index);
