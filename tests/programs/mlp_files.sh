#!/usr/bin/env bash
# train_mlp reads IDX files in their usual forms, and names one that is damaged.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

write_small_data
data=$work/data
images=$data/train-images-idx3-ubyte
labels=$data/train-labels-idx1-ubyte
readonly file_error=6

restore() {
    rm -rf "$data"
    cp -r "$small" "$data"
}

# damaged PATTERN [RANKS]
damaged() {
    refused "${2:-1}" $file_error "$1" --data "$data" --steps 1
    restore
}

# overwrite FILE OFFSET, with the standard input.
overwrite() {
    dd of="$1" bs=1 seek="$2" conv=notrunc status=none
}

restore
run 1 --data "$data" --steps 3 --json
hash=$(field weights_hash)
gzip "$labels"
gzip -c "$images" >"$data/train-images.idx3-ubyte.gz"
rm "$images"
mkdir "$images"
mv "$data/t10k-images-idx3-ubyte" "$data/t10k-images.idx3-ubyte"
mv "$data/t10k-labels-idx1-ubyte" "$data/t10k-labels-idx1-ubyte.gz" # Unpacked, but not renamed.
run 1 --data "$data/" --steps 3 --json
expect_field weights_hash "$hash"
restore

# These need no other rank, and start faster without MPI.
export INSTEP_SINGLE_GPU=1

refused 1 $file_error 'nowhere.*No such file' --data "$work/nowhere"
refused 1 $file_error "$images is a file" --data "$images"

rm "$labels"
damaged "$labels is missing"

: >"$images"
damaged "$images is truncated: it ends within its header"

truncate -s -1 "$images"
damaged "$images is truncated: it has 1615 of its 1616 bytes"

bytes 0 >>"$images"
damaged "$images is corrupt: it has more than"

for missing_bytes in 1 8 500; do
    gzip "$images"
    truncate -s -$missing_bytes "$images.gz"
    damaged "$images.gz is truncated"
done

gzip "$images"
bytes 1 2 3 4 | overwrite "$images.gz" $(($(wc -c <"$images.gz") - 8)) # The CRC.
damaged "$images.gz is corrupt"

cp "$labels" "$images"
damaged "$images .*magic number is 0x00000801, not 0x00000803"

echo '<html>Not found</html>' >"$images"
damaged "$images .*magic number"

idx_header 4294967295 4294967295 4294967295 | overwrite "$images" 0
damaged "$images is too large"

idx_header 0 4 4 >"$images"
damaged "$images is empty"

cp "$data/t10k-labels-idx1-ubyte" "$labels"
damaged "$labels has 53 labels, but $images has 101 images"

idx_header 101 2 8 | overwrite "$images" 0
damaged "t10k-images-idx3-ubyte has images of 4 by 4, but $images of 2 by 8"

bytes 10 | overwrite "$labels" $((8 + 100))
damaged "$labels gives image 100 the label 10"

# One message, whether every rank meets the fault or only the last.
unset INSTEP_SINGLE_GPU
rm "$labels"
damaged "$labels is missing" 2
refused 2 $file_error "rank 2: .*nowhere" --data "$data" : -n 1 "$PROGRAM" --data "$work/nowhere"
