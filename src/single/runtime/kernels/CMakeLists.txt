target_sources(instep_objects PRIVATE
    builtins.c c_writer.c declaration.c defines.c formula.c launch.c reader.c user_kernel.c
    wgsl_writer.c)
