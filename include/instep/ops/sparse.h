// Sparse matrices, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_SPARSE_H
#define INSTEP_OPS_SPARSE_H

#include <instep/device.h>

#endif
