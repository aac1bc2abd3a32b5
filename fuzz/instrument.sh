#!/bin/sh
# A rustc wrapper that adds AddressSanitizer and libFuzzer's coverage counters to Boundlib's own crates. That takes
# in the generic code that they use, and the sanitiser sees every crate's allocations and copies.
case ${CARGO_PKG_NAME:-} in
boundlib*)
    # Stable Rust ships the sanitiser's runtime, but keeps its flag for nightly.
    RUSTC_BOOTSTRAP=1 exec "$@" --cfg fuzzing -Zsanitizer=address -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=4 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares
    ;;
esac
exec "$@"
