# scripts/fuzz builds the targets, with clang. This tells the linter and editors how they compile.
add_library(fuzz_sources OBJECT EXCLUDE_FROM_ALL
    fuzz.c fuzz_checkpoint.c fuzz_manifest.c fuzz_safetensors.c)
target_link_libraries(fuzz_sources PRIVATE instep_internal)

test_run(fuzz COMMAND ${PROJECT_SOURCE_DIR}/scripts/fuzz --short LABELS fuzz
    ENVIRONMENT INSTEP_INSTALL=0 INSTEP_BUILD_DIR=${PROJECT_BINARY_DIR})
