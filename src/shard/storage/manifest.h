// What a checkpoint holds, and where: manifest.json as structs. docs/checkpoint-format.md describes
// the files. Nothing in this folder knows of optimizers, devices or ranks.
#pragma once

#include "base/pile.h"

#include <instep/tensor.h>

#include "update/tables.h"

enum { CHECKPOINT_VERSION = 1 };

enum {
    MAX_MANIFEST_BYTES = 1 << 28,
    MAX_SHARDS = 1 << 20,
    LEAST_CHUNK_BYTES = 1 << 12,
    MOST_CHUNK_BYTES = 1 << 26,
    MAX_SAVED_GROUPS = 1 << 20,
    MAX_SAVED_PARAMETERS = 1 << 20,
    MAX_SAVED_ARRAYS = 1 << 14,  // Of one parameter.
    MAX_SAVED_NUMBERS = 1 << 10, // In a number_list. It also limits one record's schedules.
    MAX_SAVED_PIECES = 1 << 26,  // In all.
    MAX_SAVED_NAME_BYTES = 1024, // Of a parameter.
    MAX_SAVED_WORD_BYTES = 128,  // Of any other name.
};

#define MAX_SAVED_ELEMENTS ((int64_t)1 << 50) // In one array.
#define MAX_SAVED_STEP ((int64_t)1 << 53)

// Only parameters' names may hold control characters, and need shown() in a message. A schedule's
// text may hold tabs and line breaks. Every other text is printable ASCII.

// Any double, also one that is not finite.
typedef struct named_number {
    const char *name;
    double value;
} named_number;

// No name comes twice.
typedef struct number_list {
    named_number *items;
    int32_t count;
} number_list;

typedef struct saved_schedule {
    const char *name; // Of its hyperparameter.
    const char *text;
    number_list *plateaus; // A record for each, in the order of the text.
    int32_t plateau_count;
} saved_schedule;

// A group's, or the whole optimizer's.
typedef struct saved_settings {
    number_list values;
    saved_schedule *schedules;
    int32_t schedule_count;
} saved_settings;

typedef struct saved_group {
    const char *rule;
    saved_settings settings;
    double *record; // What the rule's method keeps on the host.
    int64_t record_count;
} saved_group;

// Each of `shards` consecutive shards holds the array's next `elements`, as one piece.
typedef struct piece_run {
    int32_t first_shard;
    int32_t shards;
    int64_t elements;
} piece_run;

// Its runs cover it exactly, and every piece starts on a block's edge.
typedef struct saved_array {
    const char *name; // Letters, digits, `_` and `.`; unique within its parameter.
    int format;       // FP64, FP32, BF16, FP16, REMAINDER_8 or _16, SIGNED_ or UNSIGNED_BYTES.
    int64_t elements;
    piece_run *runs;
    int32_t run_count;
} saved_array;

#define WEIGHTS_ARRAY "weights"
#define REMAINDER_ARRAY "master.remainder" // No rule's state can have a dot in its name.

// Its first array is WEIGHTS_ARRAY, which has a floating-point type and the shape's elements. A
// REMAINDER_ARRAY has as many, in a format that update/master.h allows for that type.
typedef struct saved_parameter {
    const char **names; // Several if it is tied. Each is unique in the checkpoint.
    int32_t name_count;
    int32_t group; // -1 if it is frozen.
    int32_t dims;
    int64_t shape[INSTEP_MAX_DIMS];
    number_list counters;
    saved_array *arrays;
    int32_t array_count;
} saved_parameter;

// A file, which its number names. A checksum covers each chunk of it, the header included.
typedef struct saved_shard {
    int64_t bytes;
    uint64_t *checksums; // XXH3, 64 bits.
} saved_shard;

typedef struct manifest {
    pile memory; // Holds all that the rest points to.

    uint64_t identity; // Random. The shards' headers repeat it.
    int64_t step;      // Steps taken, skipped ones too.
    uint64_t seed;
    number_list counters;
    saved_settings settings;
    saved_group *groups;
    int32_t group_count;
    saved_parameter *parameters;
    int32_t parameter_count;
    int64_t blob_bytes; // If there are any, they are in shard 0.

    int64_t chunk_bytes; // A power of two.
    saved_shard *shards;
    int32_t shard_count;

    // For people. A load ignores them.
    const char *library; // Its version.
    const char *backend;
    int32_t stage;
    int64_t saved_at; // In seconds since 1970.
} manifest;

// ---- manifest.c

void manifest_free(manifest *freed);

// Null if there is none of that name.
const named_number *number_list_find(const number_list *list, const char *name);
const saved_array *saved_array_find(const saved_parameter *owner, const char *name);

// As the manifest spells it.
const char *saved_format_name(int format);
int saved_format_named(const char *name); // ABSENT if there is none.

// The bytes of so many elements, from a block's edge on. In the 8-bit formats each block's codes
// are followed by its bases; a last block has only the codes and the bases that are in use.
int64_t saved_bytes(int format, int64_t elements);

// ---- manifest_seal.c

#define MANIFEST_FORMAT "instep checkpoint"

// A manifest ends with SEAL_OPENING, the checksum of all that comes before that, and SEAL_CLOSING.
#define SEAL_OPENING "\"checksum\": \""
#define SEAL_CLOSING "\"\n}\n"
enum { HEX_DIGITS = 16, SEAL_BYTES = sizeof(SEAL_OPENING SEAL_CLOSING) - 1 + HEX_DIGITS };

// Overwrites the last SEAL_BYTES of `text`.
void manifest_seal(char *text, int64_t bytes);

// What every version has in common: the seal, the format and the version. It fails as
// manifest_from_text does.
instep_status manifest_check_seal(const char *text, int64_t bytes);

// ---- manifest_write.c

// `text` is for free(). It refuses what manifest_from_text would refuse, so that no checkpoint is
// committed that cannot be loaded.
instep_status manifest_to_text(const manifest *written, char **text, int64_t *bytes);

// ---- manifest_read.c

// The text may come from anyone. What it gives keeps every rule stated above, and no sum or product
// of its sizes overflows. A newer version is INSTEP_ERROR_UNSUPPORTED, and any damage is
// INSTEP_ERROR_FILE. Call manifest_free even if this fails.
instep_status manifest_from_text(const char *text, int64_t bytes, manifest *result);

// The same, and far quicker, without the groups and the parameters.
instep_status manifest_shards_from_text(const char *text, int64_t bytes, manifest *result);
