file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(instep_objects PRIVATE ${sources})

add_subdirectory(checkpoint)
add_subdirectory(files)
add_subdirectory(forecast)
add_subdirectory(methods)
add_subdirectory(schedule)
add_subdirectory(storage)
