! Saving and loading.
submodule (instep_optimizers) checkpoints
    implicit none

contains

    module procedure save_checkpoint
        type(instep_save_options) :: options
        options = instep_save_options(size=c_sizeof(options), keep=given(keep), &
            asynchronous=c_flag(asynchronous))
        if (present(blob)) then
            options%blob_bytes = size(blob, kind=int64)
            if (options%blob_bytes > 0) options%blob = c_loc(blob)
        end if
        call conclude(self%world, instep_optimizer_save(self%handle, c_text(folder), options), &
            stat, errmsg)
    end procedure

    module procedure finish_save
        call conclude(self%world, instep_optimizer_finish_save(self%handle), stat, errmsg)
    end procedure

    module procedure load
        type(instep_load_options) :: options
        type(instep_load_result) :: found
        options = instep_load_options(size=c_sizeof(options), resumes=c_flag(resumes), &
            allows_changes=c_flag(allows_changes), weights_only=c_flag(weights_only), &
            keeps_hyperparameters=c_flag(keeps_hyperparameters), &
            allows_freezing=c_flag(allows_freezing))
        found%size = c_sizeof(found)
        call conclude(self%world, &
            instep_optimizer_load(self%handle, c_text(path), options, found), stat, errmsg)
        if (present(outcome)) call copy_outcome(found, outcome)
    end procedure

    module procedure import_weights
        type(instep_load_options) :: options
        type(instep_load_result) :: found
        options = instep_load_options(size=c_sizeof(options), allows_changes=c_flag(allows_changes))
        found%size = c_sizeof(found)
        call conclude(self%world, &
            instep_optimizer_import(self%handle, c_text(file), options, found), stat, errmsg)
        if (present(outcome)) call copy_outcome(found, outcome)
    end procedure

    ! C's pointers last only until the next load.
    subroutine copy_outcome(found, outcome)
        type(instep_load_result), intent(in) :: found
        type(instep_loaded), intent(out) :: outcome
        integer(int8), pointer :: blob(:)
        outcome = instep_loaded(found=c_associated(found%path), step=found%step, &
            passed_over=found%passed_over, loaded=found%loaded, missing=found%missing, &
            unused=found%unused)
        outcome%path = fortran_text(found%path)
        if (found%blob_bytes > 0) then
            call c_f_pointer(found%blob, blob, [found%blob_bytes])
            outcome%blob = blob
        else
            allocate (outcome%blob(0))
        end if
    end subroutine
end submodule
