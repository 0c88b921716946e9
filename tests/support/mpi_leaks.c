// Every sanitized program has this. It hides from LeakSanitizer what Open MPI never frees, from its
// start, its end and its progress threads; a communicator that instep leaks is still reported.
// Suppressions by function would need slow unwinding, which costs each process two seconds.
#include <dlfcn.h>
#include <mpi.h>

// NOLINTBEGIN(clang-diagnostic-reserved-identifier)
void __lsan_disable(void);
void __lsan_enable(void);
const char *__lsan_default_suppressions(void);

const char *__lsan_default_suppressions(void)
{
    // Lavapipe loses commands that a lost device never ran. PoCL's compiler, which is C++, loses
    // its passes; the objects that instep could leak there come from malloc.
    return "leak:libpmix\nleak:libevent\nleak:libvulkan_lvp\nleak:operator new\nleak:libLLVM\n";
}
// NOLINTEND(clang-diagnostic-reserved-identifier)

static int watch_again(int result)
{
    __lsan_enable();
    return result;
}

int MPI_Init(int *argc, char ***argv)
{
    __lsan_disable();
    return watch_again(PMPI_Init(argc, argv));
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    __lsan_disable();
    return watch_again(PMPI_Init_thread(argc, argv, required, provided));
}

int MPI_Finalize(void)
{
    __lsan_disable();
    return watch_again(PMPI_Finalize());
}

// Libraries stay loaded, so that the suppressions can name them.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int dlclose(void *handle)
{
    (void)handle;
    return 0;
}
