// Convolution, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_CONVOLUTION_H
#define INSTEP_OPS_CONVOLUTION_H

#include <instep/device.h>

#endif
