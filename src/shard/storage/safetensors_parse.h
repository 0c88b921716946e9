// The JSON of a safetensors header, a member at a time.
#pragma once

#include "shard/storage/safetensors.h"

// A tensor as the file has it. Whatever is missing or is no size is negative.
typedef struct header_entry {
    const char *name;
    char type[32];
    int64_t dims; // It may be more than `shape` holds.
    int64_t shape[INSTEP_MAX_DIMS];
    int64_t offsets[2];
} header_entry;

typedef struct header_parser {
    const char *path;
    const char *start;
    const char *end; // There is a null.
    const char *at;
    file_header *header; // Gets the metadata, and holds the names.
} header_parser;

// After the last one, the name is null.
instep_status parse_next_entry(header_parser *parser, header_entry *entry);
