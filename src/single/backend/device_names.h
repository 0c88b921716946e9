// Devices as people name them: in INSTEP_DEVICE, in options, and in INSTEP_CUSTOM_GPU.
#pragma once

#include "single/backend/backend.h"

// From worst to best.
typedef enum name_fit {
    FITS_NOT,
    FITS_WORDS,    // Each word is one of the name's, in any case and with any punctuation.
    FITS_NAME,     // It is the whole name.
    FITS_IDENTITY, // It is the index, the PCI address, or the start of the UUID.
} name_fit;

name_fit device_name_fit(const char *typed, const instep_device_info *device);

// How far into `name` the typed words go; 0 unless it has them all.
int device_name_reach(const char *typed, const char *name);

// `given` unless it is null or blank; or else INSTEP_DEVICE; or else null.
const char *device_name_or_default(const char *given);

// The one device that fits best. If there is none, the message lists the candidates.
instep_status find_named_device(const device_list *list, const char *name, int *index);

// Gives the counts in INSTEP_CUSTOM_GPU to the devices that have no count of compute units.
instep_status apply_custom_gpus(device_list *list);
