#!/usr/bin/env bash
# compile_headers.sh INCLUDE_FOLDER COMPILER [flags]
set -euo pipefail

include=$1
shift
if ! command -v "$1" >/dev/null; then
    echo "skipped: there is no compiler $1"
    exit 77
fi
for header in "$include"/instep/*.h "$include"/instep/ops/*.h; do
    name=${header#"$include"/}
    echo "$name"
    printf '#include <%s>\n' "$name" "$name" |
        "$@" -I "$include" -fsyntax-only -Wall -Wextra -Wpedantic -Werror -
done
