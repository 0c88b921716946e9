target_sources(instep_objects PRIVATE kernel_cache.c store.c store_folder.c)
