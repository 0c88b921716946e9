target_sources(instep_objects PRIVATE
    guard.c heap.c lanes.c pool.c pressure.c sizing.c statistics.c tree.c tripwires.c uses.c)
