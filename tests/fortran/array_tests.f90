module array_tests
    use, intrinsic :: iso_c_binding, only: c_associated, c_loc, c_null_ptr
    use checks
    implicit none
    private
    public :: test_arrays, test_views, test_arrays_beside_a_gpu

contains

    subroutine test_arrays()
        call arrays_of_any_rank_are_updated_in_place()
        call unfit_arrays_are_refused()
        call a_matrix_is_seen_transposed()
        call addresses_and_pointers_work()
    end subroutine

    subroutine arrays_of_any_rank_are_updated_in_place()
        type(instep_optimizer) :: optimizer
        real(real64), target :: scalar, scalar_slope, deep(2, 1, 1, 1, 1, 1, 3), fixed(2)
        real(real64), allocatable, target :: slope(:, :, :, :, :, :, :), empty(:, :)
        real(real32), target :: columns(0:2, 2)
        integer :: i, number
        scalar = 1
        fixed = 7
        deep = reshape([(i, i=1, 6)], shape(deep))
        allocate (slope, source=deep * (world%rank() + 1))
        scalar_slope = world%rank() + 1
        columns(:, 1) = 10
        columns(:, 2) = 4
        allocate (empty(0, 3))

        call start_sgd(optimizer, stage=2)
        call optimizer%add_parameter("scalar", scalar, scalar_slope)
        call optimizer%add_parameter("deep", deep, slope)
        call optimizer%add_parameter("column", columns(:, 1), columns(:, 2))
        call optimizer%add_parameter("empty", empty)
        call optimizer%add_parameter("fixed", fixed, frozen=.true., number=number)
        call check(number == 4, "parameters count from 0")
        call optimizer%commit()
        call optimizer%gradient_ready()
        call optimizer%step()

        call check(near(scalar, 1 - mean_factor() / 2), "a scalar")
        call check(all(near(pack(deep, .true.), [(i, i=1, 6)] * (1 - mean_factor() / 2))), "rank 7")
        call check(all(near(1d0 * columns(:, 1), 8d0)), "a column of real32")
        call check(all(near(fixed, 7d0)), "a frozen array")
        call optimizer%destroy()
    end subroutine

    subroutine unfit_arrays_are_refused()
        type point
            real(real64) :: x, y
        end type
        type(instep_optimizer) :: optimizer
        type(point), target :: points(3)
        real(real64), target :: wide(2, 3), tall(3, 2), nine(1, 1, 1, 1, 1, 1, 1, 1, 2)
        real(real64), allocatable, target :: unallocated(:)
        real(real64), pointer :: nowhere(:), xs(:)
        nullify (nowhere)
        xs => points%x

        call start_sgd(optimizer)
        call optimizer%add_parameter("row", wide(1, :), stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, '"row": `weights` is not contiguous')
        call optimizer%add_parameter("w", tall(:, 1), tall(3:1:-1, 2), stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "`gradient` is not contiguous")
        call optimizer%add_parameter("w", points%x, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "not contiguous")
        call optimizer%add_parameter("w", xs, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "not contiguous")
        call optimizer%add_parameter("w", wide, tall, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "shape [3, 2], but `weights` has [2, 3]")
        call optimizer%add_parameter("w", unallocated, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "`weights` is not allocated")
        call optimizer%add_parameter("w", tall(:, 1), nowhere, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "`gradient` is not allocated or not associated")
        call optimizer%add_parameter("w", nine, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "9 dimensions")
        call optimizer%add_parameter("w", [2], INSTEP_FP64, c_null_ptr, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "an address is null")
        call optimizer%destroy()
    end subroutine

    ! Muon's step is lr times sqrt(max(1, rows / columns)), and its rows are Fortran's columns.
    subroutine a_matrix_is_seen_transposed()
        type(instep_optimizer) :: optimizer
        real(real32), target :: wide(1, 4), wide_slope(1, 4), tall(4, 1), tall_slope(4, 1)
        wide = 0
        tall = 0
        wide_slope = 1
        tall_slope = 1
        call optimizer%create(world)
        call optimizer%add_group("muon")
        call optimizer%add_parameter("wide", wide, wide_slope)
        call optimizer%add_parameter("tall", tall, tall_slope)
        call optimizer%commit(stat=stat)
        if (stat /= INSTEP_ERROR_UNAVAILABLE) then ! Muon needs a BLAS.
            call optimizer%gradient_ready()
            call optimizer%step()
            call check(all(abs(wide(1, :) / tall(:, 1) - 2) < 0.05), "(1, 4) has four rows")
        end if
        call optimizer%destroy()
    end subroutine

    subroutine addresses_and_pointers_work()
        type(instep_optimizer) :: optimizer
        type(instep_view) :: view
        real(real64), target :: weights(2, 3)
        real(real64), pointer :: flat(:), matrix(:, :)
        real(real32), pointer :: narrow(:)
        integer :: number
        weights = 1
        call start_sgd(optimizer)
        call optimizer%add_parameter("first", [3], INSTEP_FP32)
        call optimizer%add_parameter("w", shape(weights), INSTEP_FP64, weights=c_loc(weights))
        call optimizer%add_parameter("tied", [2, 3], INSTEP_FP64, tied_to="w  ", number=number)
        call check(number == 1, "a tied name has the same number")
        call optimizer%commit()
        call optimizer%view_weights(1, view)
        call check(c_associated(view%address(), c_loc(weights)), "the caller's address")

        call optimizer%view_gradient(1, view)
        call view%point(narrow, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "the array is fp32, but the view is fp64")
        call view%point(flat)
        matrix(1:2, 1:3) => flat
        matrix = 0
        matrix(2, 1) = 4
        call optimizer%gradient_ready(1)
        call optimizer%gradient_absent(0)
        call optimizer%step()
        call check(near(weights(2, 1), -1d0) .and. near(sum(weights), 4d0), "a pointer's element")
        call optimizer%destroy()
    end subroutine

    ! Two units at stage 3, on any backend.
    subroutine test_views()
        type(instep_optimizer) :: optimizer
        type(instep_view) :: view
        real(real64) :: start(2, 3), found(4, 3)
        integer :: i, unit
        start = reshape([(i, i=1, 6)], shape(start))
        call view%read(start, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ORDER, "not of anything")
        call start_sgd(optimizer, stage=3)
        call optimizer%add_parameter("a", shape(start), INSTEP_FP64, unit=0)
        call optimizer%add_parameter("b", shape(start), INSTEP_FP64, unit=1)
        call optimizer%commit()
        do unit = 1, 0, -1
            call optimizer%gather(unit)
            call optimizer%prefetch(unit - 1)
            call optimizer%view_weights(unit, view)
            call check(all(view%extents() == [2, 3]), "a view's shape")
            call view%write(start + unit)
            call optimizer%weights_changed(unit)
            call optimizer%release(unit)
        end do
        do unit = 1, 0, -1
            call optimizer%view_gradient(unit, view)
            call view%write(start * (world%rank() + 1))
            call optimizer%gradient_ready(unit)
        end do
        call optimizer%step()
        call world%synchronize()

        call optimizer%view_weights(1, view, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ORDER, "gather")
        call optimizer%gather()
        call optimizer%view_weights(1, view)
        found = 0
        call view%read(found, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "the array has 12 elements, but the view has 6")
        call view%read(found(1:2, :))
        call check(all(near(found(1:2, :), start + 1 - start * mean_factor() / 2)), "stage 3")
        call check(all(near(found(3:4, :), 0d0)), "the rest of the array stays")
        call optimizer%release()
        call optimizer%destroy()
    end subroutine

    ! One optimizer's gradient stands in for the caller's device memory, as weights of another.
    subroutine test_arrays_beside_a_gpu()
        type(instep_optimizer) :: optimizer, lender
        type(instep_view) :: view, lent
        real(real32), target :: weights(3)
        real(real32), pointer :: flat(:)
        call start_sgd(lender)
        call lender%add_parameter("w", weights, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_ARGUMENT, "backend=INSTEP_BACKEND_CPU")
        call lender%add_parameter("w", [3], INSTEP_FP32)
        call lender%commit()
        call lender%view_gradient(0, lent)
        call lent%point(flat, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_UNSUPPORTED, "only the CPU backend")
        if (world%backend() == INSTEP_BACKEND_CUDA) then
            call lent%write([1.0, 2.0, 3.0])
            call start_sgd(optimizer)
            call optimizer%add_parameter("w", [3], INSTEP_FP32, weights=lent%address())
            call optimizer%commit()
            call optimizer%view_gradient(0, view)
            call view%write([2.0, 2.0, 2.0])
            call optimizer%gradient_ready()
            call optimizer%step()
            call lent%read(weights)
            call check(all(near(1d0 * weights, [0d0, 1d0, 2d0])), "a device pointer")
            call optimizer%destroy()
        end if
        call lender%destroy()
    end subroutine
end module
