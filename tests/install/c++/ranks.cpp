#include <instep/instep.h>
#include <instep/mpi.h>

#include <cstdio>

int main()
{
    MPI_Init(nullptr, nullptr);
    instep_world *world = nullptr;
    if (instep_world_create_mpi(MPI_COMM_SELF, nullptr, &world) != INSTEP_OK) {
        std::puts(instep_error_message());
        return 1;
    }
    std::printf("alone in a world of %d\n", instep_world_ranks(world));
    instep_world_destroy(world);
    MPI_Finalize();
}
