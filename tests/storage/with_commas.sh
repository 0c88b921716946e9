#!/usr/bin/env bash
# with_commas.sh COMMAND...: runs it with LC_NUMERIC set to a locale that writes 0,5.
set -euo pipefail
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT

# A character map of its own, as a minimal system has none.
{
    echo CHARMAP
    for ((code = 0; code < 128; code++)); do
        printf '<U%04X> \\x%02x\n' "$code" "$code"
    done
    echo END CHARMAP
} >"$folder/ascii"
printf '%s\n' LC_NUMERIC 'decimal_point "<U002C>"' 'thousands_sep "<U002E>"' 'grouping 3' \
    'END LC_NUMERIC' >"$folder/definition"
# It complains of the categories that are left out.
localedef --force --quiet -f "$folder/ascii" -i "$folder/definition" "$folder/commas" || true
if [[ ! -f $folder/commas/LC_NUMERIC ]]; then
    echo "skipped: localedef made no locale"
    exit 77
fi
env --unset=LC_ALL LOCPATH="$folder" LC_NUMERIC=commas "$@"
