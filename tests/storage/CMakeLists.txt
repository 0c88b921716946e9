set(watched_calls fcntl fsync mkdir pread rename rmdir unlinkat write)
list(TRANSFORM watched_calls PREPEND LINKER:--wrap=)

test_program(storage INTERNAL
    calls.c main.c scratch.c test_files.c test_folder.c test_lock.c test_manifest.c)
target_compile_definitions(test_storage PRIVATE
    SAMPLE_MANIFEST="${CMAKE_CURRENT_SOURCE_DIR}/manifest.json")
target_link_options(test_storage PRIVATE ${watched_calls})
test_run(storage COMMAND test_storage LABELS cpu)
test_run(storage_locale
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/with_commas.sh $<TARGET_FILE:test_storage> locale)
