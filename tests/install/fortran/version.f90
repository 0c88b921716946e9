program version
    use instep
    implicit none
    print '(a)', instep_version()
end program
