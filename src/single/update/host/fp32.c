#define REAL_TYPE FP32
#include "single/update/host/measure.h"
#include "single/update/host/twins.h"
#include "single/update/host/update.h"

const element_twins fp32_twins = {measure_on_host, update_on_host};
