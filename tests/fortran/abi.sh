#!/usr/bin/env bash
# abi.sh COMPILER_ID FORTRAN_COMPILER C++_COMPILER [MPI's include folders...]
# Every struct, function and constant that the module declares agrees with the C headers. gfortran
# writes the declarations out as C, so no list of them is kept here.
set -euo pipefail
if [[ $1 != GNU ]]; then
    echo "skipped: only gfortran writes its interfaces out as C"
    exit 77
fi
here=$(cd "$(dirname "$0")" && pwd)
sources=$here/../../bindings/fortran
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$2" -fsyntax-only "$sources/instep_c_types.f90"
"$2" -fsyntax-only -fc-prototypes "$sources/instep_c.f90" >functions.txt
"$2" -fsyntax-only -fc-prototypes "$sources/instep_c_types.f90" >structs.txt

{
    # Each struct comes after those that it holds.
    for pattern in 'instep_memory ' 'instep_'; do
        awk -v pattern="^typedef struct $pattern" '
            $0 ~ pattern { copying = (pattern ~ /memory/) == ($3 == "instep_memory") }
            copying
            /^}/ { copying = 0 }' structs.txt
    done
    grep -E '^[a-z].*\(.*\);$' functions.txt
} >declarations.inc

{
    awk '/^typedef struct/ { type = $3; print "STRUCT(" type ")" }
        /^    / { sub(/(\[.*)?;/, ""); sub(/.*[ *]/, ""); print "FIELD(" type ", " $0 ")" }
        /\);$/ { sub(/ \(.*/, ""); sub(/.*[ *]/, ""); print "FUNCTION(" $0 ")" }' declarations.inc
    grep -ohE '\bINSTEP_[A-Z0-9_]+ = -?[0-9]+' "$sources"/instep_{constants,c_types}.f90 |
        sed -E 's/^INSTEP_SIG/SIG/; s/(.*) = (.*)/CONSTANT(\1, \2)/'
} >checks.inc

# expect_all CHECK PATTERN FILE: the check is made once for each line of the source that matches.
expect_all() {
    diff <(grep -c "^$1(" checks.inc) <(grep -cE "$2" "$sources/$3")
}
expect_all STRUCT '^ *type, bind' instep_c_types.f90
expect_all FUNCTION 'bind\(c' instep_c.f90
cut -d '(' -f 1 checks.inc | sort | uniq -c

mpi_folders=("${@:4}")
"$3" -std=c++17 -fsyntax-only -DOMPI_SKIP_MPICXX -I. -I"$here/../../include" \
    "${mpi_folders[@]/#/-I}" "$here/abi.cpp"
