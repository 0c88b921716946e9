#!/usr/bin/env bash
# CPack's tar archive and Debian package work where they are unpacked.
# shellcheck source-path=SCRIPTDIR
source "$(dirname "$0")/common.sh"

# With the makefiles' generator, CPack would run make beside the other tests.
try cpack --config "$BUILD/CPackConfig.cmake" -B "$work" -D CPACK_CMAKE_GENERATOR=Ninja

try tar -xf instep-"$VERSION"-linux-*.tar.gz
expect_working_command "$work/instep-$VERSION-linux-$(uname -m)"

type -P dpkg-shlibdeps >/dev/null || skip "the tar archive works, but there is no dpkg-shlibdeps"
try dpkg-deb --field instep_"$VERSION"_*.deb Depends
for package in libc6 'lib[a-z]*mpi' libhwloc libjansson libxxhash; do
    expect_lines 1 "$package"
done
try dpkg-deb --extract instep_"$VERSION"_*.deb unpacked
expect_working_command "$work/unpacked/usr"
try test -f unpacked/usr/include/instep/instep.h
