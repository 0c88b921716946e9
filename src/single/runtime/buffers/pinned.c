#include "single/runtime/buffers/pinned.h"

#include "base/arithmetic.h"
#include "base/array.h"

#include <instep/buffer.h>

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

typedef struct pinned_block {
    device_dependent dependent;
    instep_device *root;
    pinned_memory pinned;
    int64_t bytes;
} pinned_block;

// Blocks that overlap are equal, so a block of one byte finds the one that holds it.
static int compare_blocks(const void *left, const void *right)
{
    const pinned_block *a = left;
    const pinned_block *b = right;
    const uintptr_t a_start = (uintptr_t)a->pinned.data;
    const uintptr_t b_start = (uintptr_t)b->pinned.data;
    return (a_start >= b_start + (uintptr_t)b->bytes) - (b_start >= a_start + (uintptr_t)a->bytes);
}

static pinned_block *find_block(instep_device *root, const void *address)
{
    const pinned_block key = {.pinned.data = (void *)address, .bytes = 1};
    pthread_mutex_lock(&root->lists_lock);
    pinned_block **node = tfind(&key, &root->pinned_blocks, compare_blocks);
    pinned_block *found = node ? *node : NULL;
    pthread_mutex_unlock(&root->lists_lock);
    return found;
}

static void free_block(instep_stream *stream, pinned_block *block)
{
    pthread_mutex_lock(&block->root->lists_lock);
    tdelete(block, &block->root->pinned_blocks, compare_blocks);
    pthread_mutex_unlock(&block->root->lists_lock);
    device_remove_dependent(stream, &block->dependent);
    device_unpin(stream, block->pinned);
    free(block);
}

static void destroy(device_dependent *dependent)
{
    pinned_block *block = (pinned_block *)dependent;
    free_block(block->root, block);
}

instep_status instep_pinned_allocate(instep_device *device, int64_t bytes, void **data)
{
    REFUSE_NULL(data);
    *data = NULL;
    TRY(device_check_running(device, __func__));
    if (bytes < 0) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "cannot pin %" PRId64 " bytes", bytes);
    }
    pinned_block *block = NULL;
    TRY(NEW_ARRAY(block, 1));
    *block = (pinned_block){{.destroy = destroy}, device->root, .bytes = larger(bytes, 1)};
    const instep_status status = device_pin(device, bytes, &block->pinned);
    if (status != INSTEP_OK) {
        free(block);
        return status;
    }
    device_add_dependent(device, &block->dependent);
    pthread_mutex_lock(&block->root->lists_lock);
    const bool is_listed = tsearch(block, &block->root->pinned_blocks, compare_blocks) != NULL;
    pthread_mutex_unlock(&block->root->lists_lock);
    if (!is_listed) {
        free_block(device, block);
        return FAIL_NO_MEMORY();
    }
    *data = block->pinned.data;
    return INSTEP_OK;
}

instep_status instep_pinned_free(instep_device *device, void *data)
{
    REFUSE_NULL(device);
    if (!data) {
        return INSTEP_OK;
    }
    TRY(device->capture ? device_check_running(device, __func__) : INSTEP_OK);
    pinned_block *block = find_block(device->root, data);
    if (!block || block->pinned.data != data) {
        return FAIL(INSTEP_ERROR_ARGUMENT, "the memory to free is not the start of a block from "
                                           "instep_pinned_allocate, or was freed before");
    }
    free_block(device, block);
    return INSTEP_OK;
}

static bool is_pinned_by_caller(instep_device *device, const void *data, int64_t bytes)
{
    if (!device->backend->is_pinned) {
        return false;
    }
    device_enter(device);
    const bool is_pinned = device->backend->is_pinned(device, data, bytes);
    device_leave(device);
    return is_pinned;
}

instep_status pinned_check(instep_device *device, const char *what, const void *data, int64_t bytes)
{
    if (bytes == 0) {
        return INSTEP_OK;
    }
    const pinned_block *block = find_block(device->root, data);
    if (!block) {
        return is_pinned_by_caller(device, data, bytes)
                   ? INSTEP_OK
                   : FAIL(INSTEP_ERROR_ARGUMENT,
                          "%s is not pinned; take it from instep_pinned_allocate, or use the copy "
                          "that blocks",
                          what);
    }
    const int64_t room = block->bytes - ((const char *)data - (const char *)block->pinned.data);
    return bytes <= room ? INSTEP_OK
                         : FAIL(INSTEP_ERROR_ARGUMENT,
                                "%s runs %" PRId64 " bytes past the end of its pinned block", what,
                                bytes - room);
}
