// What plain copies between a GPU and pinned memory reach. It asks the CUDA driver itself, so that
// the yardstick owes nothing to instep.
#pragma once

#include <stdbool.h>
#include <stdint.h>

// In bytes a second.
typedef struct link_rates {
    double up;
    double down;
    double both; // The sum of the two directions, when they run at once.
} link_rates;

// False if the CUDA driver is missing, does not know the GPU, or fails.
bool link_measure(const char *pci_address, link_rates *rates);

// For timing single copies to pinned memory. Call link_close even if link_open fails.
bool link_open(const char *pci_address);
bool link_download(int64_t bytes);
void link_close(void);

double seconds_now(void);

// Sorts the values.
double median_of(double *values, int count);
