// cuSPARSE and cuSPARSELt share their statuses.
#pragma once

#include <instep/status.h>

#include <cusparse.h>

// What a library turns down before it queues anything must not count as the device's failure.
static inline instep_status status_of_cusparse(cusparseStatus_t failed)
{
    switch (failed) {
    case CUSPARSE_STATUS_ALLOC_FAILED:
        return INSTEP_ERROR_MEMORY;
    case CUSPARSE_STATUS_INVALID_VALUE:
    case CUSPARSE_STATUS_ARCH_MISMATCH:
    case CUSPARSE_STATUS_NOT_SUPPORTED:
    case CUSPARSE_STATUS_INSUFFICIENT_RESOURCES:
        return INSTEP_ERROR_UNSUPPORTED;
    default:
        return INSTEP_ERROR_DEVICE;
    }
}
