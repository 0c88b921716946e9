// A parameter's state, by name.
#ifndef INSTEP_STATE_H
#define INSTEP_STATE_H

#include <instep/optimizer.h>

// instep_optimizer_weights_changed() for one parameter, where every rank has made the same change:
// nothing is sent, so it is not collective. At stage 3 the unit must be gathered. It blocks if the
// remainders are offloaded.
INSTEP_API instep_status instep_optimizer_parameter_changed(instep_optimizer *optimizer,
                                                            int32_t number);

#endif
