module checkpoint_tests
    use checks
    implicit none
    private
    public :: test_checkpoints

contains

    subroutine test_checkpoints(scratch)
        character(*), intent(in) :: scratch
        type(instep_optimizer) :: optimizer
        type(instep_loaded) :: outcome
        real(real64), target :: w(2, 3), slope(2, 3), turned(3, 2)
        real(real64) :: expected(2, 3)
        character(2000) :: folder
        integer :: i

        folder = scratch // "/with spaces"
        slope = reshape([(i, i=1, 6)], shape(slope))
        call start(stage=1)
        call optimizer%load(folder, stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_FILE, "with spaces")
        call optimizer%load(folder, outcome, resumes=.true.)
        call check(.not. outcome%found .and. size(outcome%blob) == 0, "nothing to resume")
        call step()
        call optimizer%save(folder, transfer([17, -4], [0_int8]), asynchronous=.true., keep=1)
        call optimizer%finish_save()
        call step()
        expected = w
        call optimizer%destroy()

        call start(stage=0)
        call optimizer%load(folder, outcome, resumes=.true.)
        call check(outcome%found .and. outcome%step == 1 .and. outcome%loaded == 1, "one step")
        call check(all(transfer(outcome%blob, [0]) == [17, -4]), "the blob")
        call step()
        call check(all(near(w, expected)), "the run goes on as it would have")
        call optimizer%destroy()
        call check(index(text_of(outcome%path // "/manifest.json"), '"shape":[3,2]') > 0, &
            "the saved shape is the reverse")

        call start_sgd(optimizer)
        call optimizer%add_parameter("w", turned)
        call optimizer%commit()
        call optimizer%load(folder, weights_only=.true., stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_MISMATCH, '"w"')
        call optimizer%load(folder, outcome, allows_changes=.true.)
        call check(outcome%missing == 1, "a changed shape is left out")
        call optimizer%import(scratch // "/none.safetensors", stat=stat, errmsg=errmsg)
        call check_refused(INSTEP_ERROR_FILE, "none.safetensors")
        call optimizer%destroy()

    contains

        subroutine start(stage)
            integer, intent(in) :: stage
            w = 0
            call start_sgd(optimizer, stage)
            call optimizer%set("momentum", 0.9d0)
            call optimizer%add_parameter("w", w, slope)
            call optimizer%commit()
        end subroutine

        subroutine step()
            call optimizer%gradient_ready()
            call optimizer%step()
        end subroutine
    end subroutine

    ! Without its white space.
    function text_of(file) result(text)
        character(*), intent(in) :: file
        character(:), allocatable :: text
        character :: letter
        integer :: unit, status
        text = ""
        open (newunit=unit, file=file, access="stream", action="read")
        do
            read (unit, iostat=status) letter
            if (status /= 0) exit
            if (letter > " ") text = text // letter
        end do
        close (unit)
    end function
end module
