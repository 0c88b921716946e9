#include "base/signals.h"

#include <stddef.h>

void signals_save(signal_handlers *saved)
{
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        sigaction(number, NULL, &saved->actions[number]);
    }
}

void signals_restore(const signal_handlers *saved)
{
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        struct sigaction now;
        // Setting an unchanged action could still discard a pending signal.
        if (sigaction(number, NULL, &now) == 0 &&
            now.sa_handler != saved->actions[number].sa_handler) {
            sigaction(number, &saved->actions[number], NULL);
        }
    }
}
