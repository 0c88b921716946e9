#!/usr/bin/env bash
# 405 billion parameters in 100,000 tensors for 4,096 ranks, in under 200 MB.
# shellcheck source=tests/plan/common.sh
source "${BASH_SOURCE[0]%/*}/common.sh"

if [[ ! -x /usr/bin/time ]] || [[ $(ldd "$INSTEP") == *libasan* ]]; then
    echo "skipped: this needs /usr/bin/time, and a build without a sanitizer"
    exit 77
fi
for stage in 0 3; do
    output=$(/usr/bin/time -f %M -o kibibytes "$INSTEP" plan '2000x2025 * 100000' --ranks 4096 \
        --stage $stage --json)
    has '"parameters": 405000000000,'
    (($(<kibibytes) * 1024 < 200000000)) || fail "stage $stage took $(<kibibytes) KiB"
done
