// Fourier transforms, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_FFT_H
#define INSTEP_OPS_FFT_H

#include <instep/device.h>

#endif
