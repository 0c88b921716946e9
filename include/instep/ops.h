#ifndef INSTEP_OPS_H
#define INSTEP_OPS_H

#include <instep/device.h>

#endif
