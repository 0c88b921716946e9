target_sources(instep_objects PRIVATE
    buckets.c commit.c gradients.c groups.c inspect.c optimizer.c parameters.c plan.c signature.c
    step.c weights.c)

add_subdirectory(methods)
add_subdirectory(schedule)
