target_sources(instep_objects PRIVATE host.c layout.c plan.c rope.c rows.c transformer.c webgpu.c)
