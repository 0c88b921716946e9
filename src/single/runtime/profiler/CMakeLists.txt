target_sources(instep_objects PRIVATE ledger.c nvtx.c peaks.c profiler.c table.c trace.c tracks.c)
