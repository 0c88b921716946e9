#ifndef INSTEP_TOPOLOGY_H
#define INSTEP_TOPOLOGY_H

#include <instep/device.h>

#endif
