#define REAL_TYPE FP64
#include "single/update/host/measure.h"
#include "single/update/host/twins.h"
#include "single/update/host/update.h"

const element_twins fp64_twins = {measure_on_host, update_on_host};
