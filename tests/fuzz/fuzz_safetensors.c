// The input is read as a whole safetensors file, and then as the header of one with 64 KiB of data.
#include "fuzz.h"

#include "base/arithmetic.h"
#include "shard/storage/safetensors.h"

#include <stdlib.h>
#include <string.h>

typedef struct memory_file {
    const uint8_t *data;
    int64_t bytes; // Those that a reader of headers may ask for.
} memory_file;

static instep_status fetch(void *source, int64_t offset, int64_t bytes, void *data)
{
    const memory_file *file = source;
    REQUIRE(offset >= 0 && bytes >= 0 && offset + bytes <= file->bytes);
    memcpy(data, file->data + offset, (size_t)bytes);
    return INSTEP_OK;
}

static void check_tensor(const file_header *header, const file_tensor *tensor, int64_t file_bytes)
{
    REQUIRE(file_header_find(header, tensor->name) == tensor);
    REQUIRE(tensor->dims >= 0 && tensor->dims <= INSTEP_MAX_DIMS && tensor->bytes >= 0);
    REQUIRE(tensor->offset >= header->bytes && tensor->offset + tensor->bytes <= file_bytes);
    if (tensor->dtype != INSTEP_DTYPE_DEFAULT) {
        int64_t bytes = tensor->dtype == INSTEP_FP64 ? 8 : tensor->dtype == INSTEP_FP32 ? 4 : 2;
        for (int32_t i = 0; i < tensor->dims; i++) {
            bytes *= tensor->shape[i];
        }
        REQUIRE(bytes == tensor->bytes);
    }
    for (const file_tensor *other = header->tensors; other < tensor; other++) {
        REQUIRE(smaller(other->offset + other->bytes, tensor->offset + tensor->bytes) <=
                larger(other->offset, tensor->offset));
    }
}

static void read_header(memory_file file, int64_t file_bytes)
{
    file_header header;
    if (is_accepted(file_header_fetch(fetch, &file, "input", file_bytes, &header)) &&
        is_accepted(file_header_check_data(&header, "input", file_bytes))) {
        for (int64_t i = 0; i < header.count; i++) {
            check_tensor(&header, &header.tensors[i], file_bytes);
        }
    }
    file_header_free(&header);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    read_header((memory_file){data, (int64_t)size}, (int64_t)size);

    const int64_t bytes = HEADER_LENGTH_BYTES + (int64_t)size;
    uint8_t *framed = malloc((size_t)bytes);
    REQUIRE(framed);
    put_header_length(size, framed);
    memcpy(framed + HEADER_LENGTH_BYTES, data, size);
    read_header((memory_file){framed, bytes}, bytes + 64 * KIB);
    free(framed);
    return 0;
}
