// An NVTX tool, loaded as Nsight's is, that writes down what it is told.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED char nvtx_transcript[1024];
EXPORTED int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static void note(const char *what, const char *name, long long number)
{
    const size_t length = strlen(nvtx_transcript);
    snprintf(nvtx_transcript + length, sizeof nvtx_transcript - length, "%s %s %lld; ", what, name,
             number);
}

static nvtxDomainHandle_t create_domain(const char *name)
{
    note("domain", name, 0);
    return (nvtxDomainHandle_t)nvtx_transcript;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    note("push", event->message.ascii, event->payload.llValue);
    return 0;
}

static int pop(nvtxDomainHandle_t domain)
{
    (void)domain;
    note("pop", "-", 0);
    return 0;
}

// The range is known by its bytes.
static nvtxRangeId_t start(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *event)
{
    (void)domain;
    note("start", event->message.ascii, event->payload.llValue);
    return (nvtxRangeId_t)event->payload.llValue;
}

static void end(nvtxDomainHandle_t domain, nvtxRangeId_t range)
{
    (void)domain;
    note("end", "-", (long long)range);
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable slots = NULL;
    unsigned count = 0;
    callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &slots, &count);
    *slots[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *slots[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *slots[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    *slots[NVTX_CBID_CORE2_DomainRangeStartEx] = (NvtxFunctionPointer)start;
    *slots[NVTX_CBID_CORE2_DomainRangeEnd] = (NvtxFunctionPointer)end;
    return 1;
}
