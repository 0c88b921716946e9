target_sources(instep_objects PRIVATE methods.c)

foreach(method adafactor lbfgs matrices muon shampoo sparse)
    add_subdirectory(${method})
endforeach()
