#!/bin/sh
# expect_exit.sh STATUS COMMAND...
# Succeeds if the command exits with STATUS. A command that was skipped stays skipped.
expected=$1
shift
"$@"
status=$?
case $status in
"$expected") exit 0 ;;
77) exit 77 ;;
esac
echo "the exit status was $status, not $expected" >&2
exit 1
