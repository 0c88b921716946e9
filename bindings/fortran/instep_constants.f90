! The constants of the C headers that a Fortran program has use for.
module instep_constants
    implicit none

    ! What `stat` gets. See <instep/status.h>.
    integer, parameter :: INSTEP_OK = 0, INSTEP_ERROR_ARGUMENT = 1, INSTEP_ERROR_ORDER = 2, &
        INSTEP_ERROR_UNSUPPORTED = 3, INSTEP_ERROR_UNAVAILABLE = 4, INSTEP_ERROR_MEMORY = 5, &
        INSTEP_ERROR_FILE = 6, INSTEP_ERROR_MISMATCH = 7, INSTEP_ERROR_NOT_FINITE = 8, &
        INSTEP_ERROR_DEVICE = 9, INSTEP_ERROR_TRANSPORT = 10, INSTEP_ERROR_TIMEOUT = 11, &
        INSTEP_ERROR_NUMERICAL = 12

    integer, parameter :: INSTEP_BACKEND_AUTO = 0, INSTEP_BACKEND_CUDA = 1, &
        INSTEP_BACKEND_OPENCL = 2, INSTEP_BACKEND_CPU = 3, INSTEP_BACKEND_WEBGPU = 4, &
        INSTEP_BACKEND_METAL = 5
    integer, parameter :: INSTEP_TRANSPORT_AUTO = 0, INSTEP_TRANSPORT_NCCL = 1, &
        INSTEP_TRANSPORT_MPI = 2, INSTEP_TRANSPORT_SELF = 3
    integer, parameter :: INSTEP_FP32 = 1, INSTEP_BF16 = 2, INSTEP_FP64 = 3, INSTEP_FP16 = 7
    integer, parameter :: INSTEP_SUM = 1, INSTEP_MEAN = 2, INSTEP_MIN = 3, INSTEP_MAX = 4

    integer, parameter :: INSTEP_OVERLAP_OFF = -1, INSTEP_OVERLAP_ON = 1, INSTEP_OVERLAP_FULL = 2
    integer, parameter :: INSTEP_BALANCE_EQUAL = -1, INSTEP_BALANCE_GIVEN = 1, &
        INSTEP_BALANCE_MEASURED = 2
    integer, parameter :: INSTEP_MASTER_EXACT = 1, INSTEP_MASTER_24_BIT = 2, INSTEP_MASTER_NONE = 3
    integer, parameter :: INSTEP_STATE_FULL = 1, INSTEP_STATE_BF16 = 2, INSTEP_STATE_8_BIT = 3
    integer, parameter :: INSTEP_ALL = -1, INSTEP_SHARD_BY_NODE = -1, INSTEP_KEEP_ALL = -1

    integer, parameter :: INSTEP_EXIT_PREEMPTED = 75
    ! Fortran has no <signal.h>. These are Linux's numbers on x86, Arm, POWER and RISC-V.
    integer, parameter :: INSTEP_SIGINT = 2, INSTEP_SIGUSR1 = 10, INSTEP_SIGUSR2 = 12, &
        INSTEP_SIGTERM = 15
end module
