// Dense linear algebra, with the conventions of <instep/ops.h>.
#ifndef INSTEP_OPS_SOLVERS_H
#define INSTEP_OPS_SOLVERS_H

#include <instep/device.h>

#endif
