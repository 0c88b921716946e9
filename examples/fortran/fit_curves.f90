! Two halves of an MPI job each fit a curve by least squares, with L-BFGS in double precision.
! Within a half, the ranks share the observations. A job of one rank fits both curves in turn.
!
!   mpirun -n 4 fit_curves
!
! The data are DanWood and BoxBOD, from NIST's Statistical Reference Datasets.
module curves
    use, intrinsic :: iso_fortran_env, only: real64
    use instep
    implicit none
    private
    public :: curve, problem

    integer, parameter :: POWER_LAW = 1, SATURATION = 2

    type, extends(instep_objective) :: curve
        character(:), allocatable :: name
        integer :: model
        real(real64), allocatable :: x(:), y(:)
        real(real64) :: b(2), gradient(2) = 0
    contains
        procedure :: evaluate
    end type

contains

    type(curve) function problem(number)
        integer, intent(in) :: number
        if (number == 1) then
            problem = curve("DanWood", POWER_LAW, b=[1d0, 5d0], &
                x=[1.309d0, 1.471d0, 1.490d0, 1.565d0, 1.611d0, 1.680d0], &
                y=[2.138d0, 3.421d0, 3.597d0, 4.340d0, 4.882d0, 5.660d0])
        else
            ! In hundreds, as L-BFGS does best with unknowns of like size.
            problem = curve("BoxBOD", SATURATION, b=[1d0, 0.75d0], &
                x=[1d0, 2d0, 3d0, 5d0, 7d0, 10d0], y=[109, 149, 149, 191, 213, 224] / 100d0)
        end if
    end function

    ! This rank's sum of squares, and its gradient. Both models are b1 times a function of b2.
    subroutine evaluate(self, optimizer, loss, stat)
        class(curve), intent(inout), target :: self
        type(instep_optimizer), intent(in) :: optimizer
        real(real64), intent(out) :: loss
        integer, intent(out) :: stat
        real(real64), dimension(size(self%x)) :: form, slope, residual

        associate (b => self%b, x => self%x)
            if (self%model == POWER_LAW) then
                form = x**b(2)
                slope = form * log(x)
            else
                form = 1 - exp(-b(2) * x)
                slope = x * exp(-b(2) * x)
            end if
            residual = b(1) * form - self%y
            self%gradient = 2 * [sum(residual * form), b(1) * sum(residual * slope)]
        end associate
        loss = sum(residual**2)
        call optimizer%gradient_ready(stat=stat)
    end subroutine
end module

program fit_curves
    use, intrinsic :: iso_fortran_env, only: real64
    use mpi_f08
    use instep
    use curves
    implicit none

    type(MPI_Comm) :: half
    type(instep_world) :: world
    integer :: rank, ranks, side

    call MPI_Init()
    call MPI_Comm_rank(MPI_COMM_WORLD, rank)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks)
    side = 1 + 2 * rank / ranks
    call MPI_Comm_split(MPI_COMM_WORLD, side, rank, half)

    ! No call here has a `stat`, so an error would end the job with its message.
    call world%create(half, backend=INSTEP_BACKEND_CPU)
    call fit(side)
    if (ranks == 1) call fit(2)
    call world%destroy()

    call MPI_Comm_free(half)
    call MPI_Finalize()

contains

    subroutine fit(number)
        integer, intent(in) :: number
        type(curve), target :: model ! The optimizer works in its arrays.
        type(instep_optimizer) :: lbfgs
        real(real64) :: loss, last_loss
        integer :: step

        model = problem(number)
        model%x = model%x(world%rank() + 1::world%ranks())
        model%y = model%y(world%rank() + 1::world%ranks())

        ! Overlap would need MPI_Init_thread and MPI_THREAD_MULTIPLE.
        call lbfgs%create(world, reduction=INSTEP_SUM, overlap=INSTEP_OVERLAP_OFF)
        call lbfgs%add_group("lbfgs")
        call lbfgs%set("strong_wolfe", .true.)
        call lbfgs%set("tolerance_grad", 1d-12)
        call lbfgs%set("tolerance_change", 1d-18)
        call lbfgs%add_parameter("b", model%b, model%gradient)
        call lbfgs%commit()

        ! The loss is that of all the half's ranks, so they leave the loop together.
        last_loss = huge(loss)
        do step = 1, 50
            call lbfgs%step(model, loss)
            if (loss >= last_loss) exit
            last_loss = loss
        end do
        if (world%rank() == 0) then
            print '(a, " on ", i0, " of ", i0, " ranks: b =", 2es17.9, ", squares", es17.9)', &
                model%name, world%ranks(), ranks, model%b, loss
        end if
        call lbfgs%destroy()
    end subroutine
end program
