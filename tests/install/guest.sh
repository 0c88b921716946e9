#!/usr/bin/env bash
# guest.sh configure|build: instep inside another project.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

take_project host
unset CMAKE_BUILD_TYPE CFLAGS

if [[ $1 == configure ]]; then
    try cmake -S project -B built -G 'Unix Makefiles' -DSOURCE="$root" -DFETCH=ON \
        -DCMAKE_C_FLAGS=-Ofast
    try grep -E '^C_(DEFINES|FLAGS) =' built/CMakeFiles/first.dir/flags.make
    expect_lines 2 '^(C_DEFINES =|C_FLAGS = -Ofast) *$'

    # The host's fast maths would remove the library's checks for NaN.
    read -ra flags < <(sed -n 's/^C_FLAGS =//p' \
        built/_deps/instep-build/src/CMakeFiles/instep_objects.dir/flags.make)
    try "$CC" "${flags[@]}" -dM -E -x c /dev/null
    expect_lines 1 '__OPTIMIZE__|__FAST_MATH__'
    expect_lines 1 '__FINITE_MATH_ONLY__ 0'

    try cmake --install built --prefix installed
    try test ! -e installed
    cd built || exit
    try ctest --show-only
    expect_lines 1 '^Total Tests: 0$'
else
    build_project -DSOURCE="$root" -DINSTEP_BUILD_COMMAND=ON -DINSTEP_INSTALL_RULES=ON \
        -DCMAKE_INSTALL_LIBDIR=lib/deeper
    expect_first built/first
    try cmake --install built --prefix "$work/installed"
    expect_working_command "$work/installed"
fi
