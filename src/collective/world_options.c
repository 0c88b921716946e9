#include "collective/world_options.h"

#include "base/arithmetic.h"
#include "base/environment.h"
#include "base/log.h"
#include "base/sized.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

enum { MAX_THREADS = 4096, DEFAULT_TIMEOUT_SECONDS = 600 };

static const char *const transport_names[] = {
    [INSTEP_TRANSPORT_AUTO] = "auto",
    [INSTEP_TRANSPORT_NCCL] = "nccl",
    [INSTEP_TRANSPORT_MPI] = "mpi",
    [INSTEP_TRANSPORT_SELF] = "self",
};

const char *instep_transport_name(instep_transport transport)
{
    return (unsigned)transport <= INSTEP_TRANSPORT_SELF ? transport_names[transport] : "unknown";
}

static instep_status complete_switch(const char *field, const char *variable, instep_switch *value)
{
    if (*value == INSTEP_SWITCH_DEFAULT) {
        bool on = false;
        TRY(environment_flag(variable, &on));
        *value = on ? INSTEP_ON : INSTEP_OFF;
    }
    if (*value != INSTEP_ON && *value != INSTEP_OFF) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the option %s is %d, not INSTEP_ON or INSTEP_OFF",
                    field, (int)*value);
    }
    return INSTEP_OK;
}

static instep_status complete_transport(instep_transport *transport)
{
    if ((unsigned)*transport >= INSTEP_TRANSPORT_SELF) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "the option transport is %d (%s); it accepts auto, nccl, mpi", (int)*transport,
                    instep_transport_name(*transport));
    }
    int choice = (int)*transport;
    if (choice == INSTEP_TRANSPORT_AUTO) {
        TRY(environment_choice("INSTEP_TRANSPORT", transport_names, INSTEP_TRANSPORT_SELF,
                               &choice));
    }
    *transport = (instep_transport)choice;
    return INSTEP_OK;
}

static instep_status complete_numbers(instep_world_options *options)
{
    int64_t threads = options->threads;
    if (threads == 0) {
        TRY(environment_integer("INSTEP_THREADS", 1, MAX_THREADS, &threads));
    }
    if (threads < 0 || threads > MAX_THREADS) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the option threads is %d; it accepts 0 to %d",
                    options->threads, MAX_THREADS);
    }
    options->threads = (int32_t)threads;

    if (options->timeout_seconds == 0) {
        options->timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
        TRY(environment_seconds("INSTEP_TIMEOUT", &options->timeout_seconds));
    }
    if (!(options->timeout_seconds > 0)) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the option timeout_seconds is %g; it must be positive",
                    options->timeout_seconds);
    }

    if (options->message_bytes == 0) {
        options->message_bytes = MIB;
        TRY(environment_bytes("INSTEP_MESSAGE_SIZE", &options->message_bytes));
    }
    if (options->message_bytes < 0 || options->message_bytes > GIB) {
        return FAIL(INSTEP_ERROR_ARGUMENT,
                    "message_bytes (INSTEP_MESSAGE_SIZE) is %" PRId64
                    "; it accepts 1 byte to 1 GiB",
                    options->message_bytes);
    }
    return INSTEP_OK;
}

instep_status world_options_read(const instep_world_options *given, instep_world_options *options)
{
    TRY(SIZED_READ(instep_world_options, given, options));
    return complete_switch("single_gpu", "INSTEP_SINGLE_GPU", &options->single_gpu);
}

instep_status world_options_complete(instep_world_options *options)
{
    TRY(log_configure());
    TRY(backend_from_environment(&options->backend));
    if (options->opencl_queue && options->backend != INSTEP_BACKEND_OPENCL) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "an OpenCL queue was given, but the backend is %s",
                    instep_backend_name(options->backend));
    }
    if (!options->device || is_word(options->device, "")) {
        options->device = environment_text("INSTEP_DEVICE");
    }
    TRY(complete_transport(&options->transport));
    TRY(complete_switch("share_gpu", "INSTEP_SHARE_GPU", &options->share_gpu));
    TRY(complete_switch("bind", "INSTEP_BIND", &options->bind));
    return complete_numbers(options);
}

// nvidia-smi writes the domain with eight digits, and lspci leaves it out.
static bool is_pci_address(const char *word, const char *address)
{
    if (strncmp(word, "0000", 4) == 0 && strcspn(word, ":") == 8) {
        word += 4;
    }
    return address[0] && (strcasecmp(word, address) == 0 || (strncmp(address, "0000:", 5) == 0 &&
                                                             strcasecmp(word, address + 5) == 0));
}

static bool starts_uuid(const char *word, const char *uuid)
{
    // Without its prefix, a short start of a UUID could be meant as an index.
    enum { PREFIX = 4, SHORTEST_BARE = 8 };
    const bool prefixed =
        strncasecmp(word, "GPU-", PREFIX) == 0 || strncasecmp(word, "MIG-", PREFIX) == 0;
    const char *digits = prefixed ? word + PREFIX : word;
    return uuid[0] && strlen(digits) >= (prefixed ? 1 : SHORTEST_BARE) &&
           strncasecmp(digits, uuid + PREFIX, strlen(digits)) == 0;
}

static bool names_device(const char *name, const instep_device_info *device)
{
    char word[64] = "";
    if (sscanf(name, "%63s", word) != 1 || !is_word(name, word)) {
        return false;
    }
    char index[16];
    FORMAT_TEXT(index, "%d", device->index);
    return strcmp(word, index) == 0 || starts_uuid(word, device->uuid) ||
           is_pci_address(word, device->pci_address);
}

instep_status find_named_device(const device_list *list, const char *name, int *index)
{
    int matches = 0;
    char seen[MESSAGE_CAPACITY / 2] = "";
    for (int i = 0; i < list->count; i++) {
        const instep_device_info *device = &list->devices[i];
        if (names_device(name, device)) {
            *index = i;
            matches++;
        }
        APPEND_TEXT(seen, "\n  %d: %s %s %s", i, device->name, device->uuid, device->pci_address);
    }
    if (matches == 1) {
        return INSTEP_OK;
    }
    return FAIL(matches == 0 ? INSTEP_ERROR_UNAVAILABLE : INSTEP_ERROR_ARGUMENT,
                "the device (INSTEP_DEVICE) is \"%s\", which names %s; it accepts the index, UUID "
                "or PCI address of one of these %s devices:%s",
                name, matches == 0 ? "no device" : "several",
                instep_backend_name(list->devices[0].backend), seen);
}
