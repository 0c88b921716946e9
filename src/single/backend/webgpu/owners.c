#include "single/backend/webgpu/owners.h"

#include "base/array.h"

#include <pthread.h>
#include <search.h>
#include <stdlib.h>

typedef struct ownership {
    const void *buffer;
    const instep_device *root;
} ownership;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *tree;

static int compare_buffers(const void *a, const void *b)
{
    const uintptr_t first = (uintptr_t)((const ownership *)a)->buffer;
    const uintptr_t second = (uintptr_t)((const ownership *)b)->buffer;
    return (first > second) - (first < second);
}

// With the lock.
static ownership *find(const void *buffer)
{
    ownership *const *found = tfind(&(ownership){.buffer = buffer}, &tree, compare_buffers);
    return found ? *found : NULL;
}

instep_status owners_add(const void *buffer, const instep_device *root)
{
    ownership *added = NULL;
    TRY(NEW_ARRAY(added, 1));
    *added = (ownership){buffer, root};
    pthread_mutex_lock(&lock);
    const bool is_added = tsearch(added, &tree, compare_buffers) != NULL;
    pthread_mutex_unlock(&lock);
    if (!is_added) {
        free(added);
        return FAIL_NO_MEMORY();
    }
    return INSTEP_OK;
}

void owners_remove(const void *buffer)
{
    pthread_mutex_lock(&lock);
    ownership *removed = find(buffer);
    tdelete(removed, &tree, compare_buffers);
    pthread_mutex_unlock(&lock);
    free(removed);
}

const instep_device *owner_of(const void *buffer)
{
    pthread_mutex_lock(&lock);
    const ownership *found = find(buffer);
    const instep_device *root = found ? found->root : NULL;
    pthread_mutex_unlock(&lock);
    return root;
}
