#include "offload_link.h"

#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    UP = 1,
    DOWN = 2,
    COPY_BYTES = 1 << 30,
    LEAST_PIECE = 4 << 20,
    REPEATS = 7,
    NON_BLOCKING = 1
};

// Calls the driver, which needs no header this way. True if that succeeds.
#define DRIVER(function, types, ...)                                                               \
    (((int(*) types)(uintptr_t)dlsym(driver, #function))(__VA_ARGS__) == 0)
#define COPY_TYPES (void *, void *, size_t, void *)

static void *driver;

// One for each direction.
typedef struct lane {
    char *host;
    char *device;
    void *stream;
} lane;

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static int compare(const void *left, const void *right)
{
    const double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

double median_of(double *values, int count)
{
    qsort(values, (size_t)count, sizeof *values, compare);
    return values[count / 2];
}

static bool open_lane(lane *made)
{
    return DRIVER(cuMemHostAlloc, (char **, size_t, unsigned), &made->host, COPY_BYTES, 0) &&
           memset(made->host, 0x5a, COPY_BYTES) &&
           DRIVER(cuMemAlloc_v2, (char **, size_t), &made->device, COPY_BYTES) &&
           DRIVER(cuStreamCreate, (void **, unsigned), &made->stream, NON_BLOCKING);
}

static void close_lane(const lane *used)
{
    (void)(used->host && DRIVER(cuMemFreeHost, (void *), used->host));
    (void)(used->device && DRIVER(cuMemFree_v2, (void *), used->device));
    (void)(used->stream && DRIVER(cuStreamDestroy_v2, (void *), used->stream));
}

static bool copy(const lane *up, const lane *down, int directions, size_t piece)
{
    bool works = true;
    for (size_t at = 0; works && at < COPY_BYTES; at += piece) {
        works = (!(directions & UP) || DRIVER(cuMemcpyHtoDAsync_v2, COPY_TYPES, up->device + at,
                                              up->host + at, piece, up->stream)) &&
                (!(directions & DOWN) || DRIVER(cuMemcpyDtoHAsync_v2, COPY_TYPES, down->host + at,
                                                down->device + at, piece, down->stream));
    }
    return works && DRIVER(cuStreamSynchronize, (void *), up->stream) &&
           DRIVER(cuStreamSynchronize, (void *), down->stream);
}

// One large copy is not always the fastest, so this takes the best of several sizes.
static bool time_copies(const lane *lanes, int directions, double *rate)
{
    const double bytes = (directions == (UP | DOWN) ? 2.0 : 1.0) * COPY_BYTES;
    *rate = 0;
    for (size_t piece = COPY_BYTES; piece >= LEAST_PIECE; piece /= 4) {
        double seconds[REPEATS];
        for (int i = 0; i < REPEATS; i++) {
            const double start = seconds_now();
            if (!copy(&lanes[0], &lanes[1], directions, piece)) {
                return false;
            }
            seconds[i] = seconds_now() - start;
        }
        *rate = fmax(*rate, bytes / median_of(seconds, REPEATS));
    }
    return true;
}

// ---- The GPU's context is current only within these calls, as instep has its own use for it.

static int gpu;
static void *context;
static lane lanes[2]; // Up, and down.

static bool enter(void)
{
    return DRIVER(cuCtxPushCurrent_v2, (void *), context);
}

// Passes on the outcome of what was done meanwhile.
static bool leave(bool worked)
{
    void *left = NULL;
    return DRIVER(cuCtxPopCurrent_v2, (void **), &left) && worked;
}

bool link_open(const char *pci_address)
{
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver && DRIVER(cuInit, (unsigned), 0) &&
           DRIVER(cuDeviceGetByPCIBusId, (int *, const char *), &gpu, pci_address) &&
           DRIVER(cuDevicePrimaryCtxRetain, (void **, int), &context, gpu) && enter() &&
           leave(open_lane(&lanes[1]));
}

void link_close(void)
{
    if (context && enter()) {
        close_lane(&lanes[0]);
        close_lane(&lanes[1]);
        (void)(leave(true) && DRIVER(cuDevicePrimaryCtxRelease_v2, (int), gpu));
    }
    context = NULL;
    memset(lanes, 0, sizeof lanes);
}

bool link_download(int64_t bytes)
{
    if (!enter()) {
        return false;
    }
    const lane *down = &lanes[1];
    bool works = true;
    for (; works && bytes > 0; bytes -= COPY_BYTES) {
        works = DRIVER(cuMemcpyDtoHAsync_v2, COPY_TYPES, down->host, down->device,
                       bytes < COPY_BYTES ? bytes : COPY_BYTES, down->stream);
    }
    return leave(works && DRIVER(cuStreamSynchronize, (void *), down->stream));
}

bool link_measure(const char *pci_address, link_rates *rates)
{
    const bool measured = link_open(pci_address) && enter() &&
                          leave(open_lane(&lanes[0]) && time_copies(lanes, UP, &rates->up) &&
                                time_copies(lanes, DOWN, &rates->down) &&
                                time_copies(lanes, UP | DOWN, &rates->both));
    link_close();
    return measured;
}
