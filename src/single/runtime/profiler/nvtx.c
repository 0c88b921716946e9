#include "single/runtime/profiler/nvtx.h"

#if INSTEP_HAS_NVTX

#include <nvtx3/nvToolsExt.h>

#include <pthread.h>

#define PUSHED UINT64_MAX

static nvtxDomainHandle_t domain; // Null without a tool.

static void create_domain(void)
{
    domain = nvtxDomainCreateA("instep");
}

bool nvtx_tool_is_attached(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    return domain != NULL;
}

uint64_t nvtx_begin(const work_span *what)
{
    const nvtxEventAttributes_t attributes = {
        .version = NVTX_VERSION,
        .size = sizeof attributes,
        .messageType = NVTX_MESSAGE_TYPE_ASCII,
        .message.ascii = what->name,
        .payloadType = what->bytes > 0 ? NVTX_PAYLOAD_TYPE_INT64 : NVTX_PAYLOAD_UNKNOWN,
        .payload.llValue = what->bytes,
    };
    // Pushes must nest on each thread, but ranges nest on each stream, and may change threads.
    if (what->kind == INSTEP_WORK_RANGE) {
        return nvtxDomainRangeStartEx(domain, &attributes);
    }
    nvtxDomainRangePushEx(domain, &attributes);
    return PUSHED;
}

void nvtx_end(uint64_t range)
{
    if (range == PUSHED) {
        nvtxDomainRangePop(domain);
    } else {
        nvtxDomainRangeEnd(domain, range);
    }
}

#else

bool nvtx_tool_is_attached(void)
{
    return false;
}

uint64_t nvtx_begin(const work_span *what)
{
    (void)what;
    return 0;
}

void nvtx_end(uint64_t range)
{
    (void)range;
}

#endif
