foreach(method adafactor lbfgs muon sparse)
    add_subdirectory(${method})
endforeach()
