#include "single/backend/compile_log.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static pthread_key_t log_key;
static bool has_key;

static void make_key(void)
{
    has_key = pthread_key_create(&log_key, free) == 0;
}

static char *kept_log(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_key);
    return has_key ? pthread_getspecific(log_key) : NULL;
}

static void replace_log(char *log)
{
    char *before = kept_log();
    free(has_key && pthread_setspecific(log_key, log) == 0 ? before : log);
}

instep_status compile_log_fail(const char *complaint, const char *log)
{
    set_error_message("%s:\n%s", complaint, log);
    replace_log(strdup(log[0] ? log : complaint));
    return INSTEP_ERROR_DEVICE;
}

const char *compile_log(void)
{
    const char *log = kept_log();
    return log ? log : "";
}

void compile_log_clear(void)
{
    replace_log(NULL);
}
