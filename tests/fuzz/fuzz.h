// What the fuzz targets share. scripts/fuzz builds and runs them.
#pragma once

#include "shard/storage/manifest.h"

#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// A broken promise is a crash, so that the fuzzer keeps the input.
#define REQUIRE(condition) ((condition) ? (void)0 : broken(#condition, __FILE__, __LINE__))
__attribute__((noreturn)) void broken(const char *condition, const char *file, int line);

// Whether a reader has accepted its input. If not, it must have blamed the input, in a message that
// is fit for a terminal.
bool is_accepted(instep_status status);

// With a new seal, so that a mutation gets past the checksum. Call manifest_free in any case.
bool manifest_from_mutant(const uint8_t *data, size_t size, manifest *result);

// The 8 bytes that start a safetensors file.
void put_header_length(uint64_t length, uint8_t *start);
