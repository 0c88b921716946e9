#include "collective/affinity/assignment.h"

#include "base/array.h"
#include "base/text.h"
#include "collective/affinity/matching.h"

#include <stdlib.h>
#include <string.h>

// A device as all ranks know it. Its index will not do: each rank numbers only what it sees.
typedef struct identity {
    const instep_device_info *info;
    const char *name; // Its UUID, else its PCI address, else empty.
    int twin;         // How many devices of that name the rank lists before it.
} identity;

typedef struct assignment {
    int ranks;
    const rank_request *requests;
    int devices;
    identity *identities; // Of all the devices that some rank may take, in PCI order.
    int32_t *distances;   // By rank and identity.
    int *taken;           // Each rank's identity.
} assignment;

static const char *name_of(const instep_device_info *info)
{
    return info->uuid[0] ? info->uuid : info->pci_address;
}

static identity identify(const device_list *visible, int position)
{
    const instep_device_info *info = &visible->devices[position];
    identity found = {info, name_of(info), 0};
    for (int earlier = 0; earlier < position; earlier++) {
        found.twin += strcmp(name_of(&visible->devices[earlier]), found.name) == 0;
    }
    return found;
}

static int compare_names(const identity *a, const identity *b)
{
    const int order = strcmp(a->name, b->name);
    return order != 0 ? order : a->twin - b->twin;
}

static int compare_places(const void *first, const void *second)
{
    const identity *a = first;
    const identity *b = second;
    int order = strcmp(a->info->pci_address, b->info->pci_address);
    order = order != 0 ? order : a->info->index - b->info->index;
    return order != 0 ? order : compare_names(a, b);
}

// Its place among the identities, or their count if it is not there.
static int find(const assignment *work, identity sought)
{
    int device = 0;
    while (device < work->devices && compare_names(&work->identities[device], &sought) != 0) {
        device++;
    }
    return device;
}

int count_gpus(const device_list *visible)
{
    int gpus = 0;
    for (int position = 0; position < visible->count; position++) {
        gpus += visible->devices[position].is_gpu != 0;
    }
    return gpus;
}

// A device that is no GPU must never stand in for one that is taken.
static bool may_take(const rank_request *request, int position)
{
    if (request->wanted >= 0) {
        return position == request->wanted;
    }
    return request->visible.devices[position].is_gpu || count_gpus(&request->visible) == 0;
}

static instep_status list_devices(assignment *work)
{
    TRY(NEW_ARRAY(work->identities, (int64_t)work->ranks * MAX_DEVICES));
    for (int rank = 0; rank < work->ranks; rank++) {
        const rank_request *request = &work->requests[rank];
        for (int position = 0; position < request->visible.count; position++) {
            const identity seen = identify(&request->visible, position);
            if (may_take(request, position) && find(work, seen) == work->devices) {
                work->identities[work->devices++] = seen;
            }
        }
    }
    qsort(work->identities, work->devices, sizeof *work->identities, compare_places);
    return INSTEP_OK;
}

// The position at which the rank lists the device, or -1 if it may not take it.
static int position_of(const assignment *work, int rank, int device)
{
    const rank_request *request = &work->requests[rank];
    const identity *sought = &work->identities[device];
    int twins = 0;
    for (int position = 0; position < request->visible.count; position++) {
        if (strcmp(name_of(&request->visible.devices[position]), sought->name) == 0 &&
            twins++ == sought->twin) {
            return may_take(request, position) ? position : -1;
        }
    }
    return -1;
}

static instep_status match(assignment *work, int *chosen)
{
    TRY(list_devices(work));
    TRY(NEW_ARRAY(work->distances, (int64_t)work->ranks * work->devices));
    TRY(NEW_ARRAY(work->taken, work->ranks));
    int32_t *distance = work->distances;
    for (int rank = 0; rank < work->ranks; rank++) {
        for (int device = 0; device < work->devices; device++) {
            const int position = position_of(work, rank, device);
            *distance++ = position < 0 ? OUT_OF_REACH : work->requests[rank].distances[position];
        }
    }
    TRY(match_ranks(work->ranks, work->devices, work->distances, work->taken));
    for (int rank = 0; rank < work->ranks; rank++) {
        chosen[rank] = position_of(work, rank, work->taken[rank]);
    }
    return INSTEP_OK;
}

// The first GPU that has several ranks, or -1.
static int first_shared_gpu(const assignment *work)
{
    for (int device = 0; device < work->devices; device++) {
        int holders = 0;
        for (int rank = 0; rank < work->ranks; rank++) {
            holders += work->taken[rank] == device;
        }
        if (holders > 1 && work->identities[device].info->is_gpu) {
            return device;
        }
    }
    return -1;
}

static instep_status refuse_sharing(const assignment *work, const char *host, int device)
{
    char ranks[512] = "";
    bool asked_for = false;
    for (int rank = 0; rank < work->ranks; rank++) {
        if (work->taken[rank] == device) {
            APPEND_TEXT(ranks, "%s%d", ranks[0] ? ", " : "", work->requests[rank].rank);
            asked_for |= work->requests[rank].wanted >= 0;
        }
    }
    const identity *gpu = &work->identities[device];
    return FAIL(INSTEP_ERROR_UNAVAILABLE,
                "on %s, ranks %s would share the GPU %s%s%s; %s, or set INSTEP_SHARE_GPU=1 to let "
                "them, which is slow",
                host, ranks, gpu->name, gpu->name[0] ? ", " : "", gpu->info->name,
                asked_for ? "choose a different device on each rank"
                          : "start no more ranks on a host than it has GPUs for them");
}

instep_status assign_devices(const char *host, int ranks, const rank_request *requests,
                             bool may_share, int *chosen, bool *shared)
{
    assignment work = {.ranks = ranks, .requests = requests};
    instep_status status = match(&work, chosen);
    if (status == INSTEP_OK) {
        const int device = first_shared_gpu(&work);
        *shared = device >= 0;
        if (*shared && !may_share) {
            status = refuse_sharing(&work, host, device);
        }
    }
    free(work.identities);
    free(work.distances);
    free(work.taken);
    return status;
}
