#!/bin/sh
# Usage: fuzz/run.sh SECONDS [TARGET...]
# Fuzzes the targets named, or all, in turn, under AddressSanitizer. It needs stable Rust and a C++ compiler.
# An input that fails is left in fuzz/artifacts, and `fuzz/target/debug/TARGET FILE` repeats it.
set -eu
seconds=${1:?give the seconds for each target}
shift
samples=$(realpath -m "${BOUNDLIB_CORPUS:-$(dirname "$0")/../../shared/corpus}")
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- $(basename -s .rs fuzz_targets/*.rs)

# The product's own versions of the dependencies.
cp ../Cargo.lock .
RUSTC_WRAPPER=$PWD/instrument.sh cargo build --target-dir target $(printf -- '--bin %s ' "$@")

mkdir -p artifacts corpus
cp -R seeds/. corpus
# Usage: borrow TARGET FOLDER PATTERN SIZE. Adds the public files that are smaller than SIZE.
borrow() {
    mkdir -p "corpus/$1"
    [ ! -d "$samples/$2" ] || find "$samples/$2" -name "$3" -size "-$4" -exec cp -f {} "corpus/$1" \;
}
borrow sas sas '*.sas7bdat' 11k
borrow sas sas '*.xpt' 11k
borrow sas_catalog sas '*.sas7bcat' 32k
borrow parquet parquet '*.parquet' 4k
borrow arrow arrow '*.arrow_file' 5k
borrow arrow arrow '*.stream' 5k

# A stack for every allocation, and a leak check for every input, would cost more than the parsers do.
export ASAN_OPTIONS="${ASAN_OPTIONS-detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16}"
for target; do
    mkdir -p "corpus/$target"
    # Short text reaches nearly all of these parsers, and many times faster.
    case $target in text) length=256 ;; mainframe) length=1024 ;; *) length=0 ;; esac
    "target/debug/$target" "corpus/$target" -max_total_time="$seconds" -timeout=60 -max_len=$length \
        -entropic_scale_per_exec_time=1 -print_final_stats=1 -artifact_prefix="artifacts/$target-"
done
