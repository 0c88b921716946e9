#!/usr/bin/env bash
# guest.sh configure|build: instep inside another project.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

take_project host
unset CMAKE_BUILD_TYPE CFLAGS

if [[ $1 == configure ]]; then
    try cmake -S project -B built -G 'Unix Makefiles' -DSOURCE="$root" -DFETCH=ON
    try grep -E '^C_(DEFINES|FLAGS) =' built/CMakeFiles/first.dir/flags.make
    expect_lines 2 '= *$'
    try cmake --install built --prefix installed
    try test ! -e installed
    cd built || exit
    try ctest --show-only
    expect_lines 1 '^Total Tests: 0$'
else
    # The host's fast maths must not reach the checks for NaN.
    build_project -DSOURCE="$root" -DCMAKE_C_FLAGS='-O1 -ffast-math' \
        -DINSTEP_BUILD_COMMAND=ON -DINSTEP_INSTALL_RULES=ON -DCMAKE_INSTALL_LIBDIR=lib/deeper
    expect_first built/first
    try_failing env INSTEP_TIMEOUT=nan built/first
    expect_lines 1 INSTEP_TIMEOUT err
    try cmake --install built --prefix "$work/installed"
    expect_working_command "$work/installed"
fi
