! The last rank makes a mistake, while the others wait for it.
program errors
    use instep
    implicit none
    type(instep_world) :: world
    type(instep_optimizer) :: optimizer

    call world%create()
    call optimizer%create(world)
    if (world%rank() == world%ranks() - 1) then
        print '(a)', "before"
        call optimizer%add_group("adamz")
    end if
    call optimizer%commit()
    print '(a)', "after"
end program
