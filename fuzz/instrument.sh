#!/bin/sh
# A rustc wrapper that adds libFuzzer's coverage counters to Boundlib's own crates, and to no others.
case ${CARGO_PKG_NAME:-} in
boundlib*)
    exec "$@" --cfg fuzzing -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
    ;;
esac
exec "$@"
