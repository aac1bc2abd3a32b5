#!/bin/sh
# Usage: fuzz/run.sh SECONDS [TARGET...]
# Fuzzes the targets named, or all, in turn. It needs stable Rust and a C++ compiler. An input that fails is left in
# fuzz/artifacts, and `fuzz/target/debug/TARGET FILE` repeats it.
set -eu
seconds=${1:?give the seconds for each target}
shift
samples=$(realpath -m "${BOUNDLIB_CORPUS:-$(dirname "$0")/../../shared/corpus}")
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- $(basename -s .rs fuzz_targets/*.rs)

# The product's own versions of the dependencies.
cp ../Cargo.lock .
RUSTC_WRAPPER=$PWD/instrument.sh cargo build --target-dir target $(printf -- '--bin %s ' "$@")

mkdir -p artifacts corpus/sas corpus/sas_catalog
cp -R seeds/. corpus
[ ! -d "$samples/sas" ] || find "$samples/sas" -name '*.sas7bdat' -size -10k -exec cp -f {} corpus/sas \;
[ ! -d "$samples/sas" ] || find "$samples/sas" -name '*.sas7bcat' -exec cp -f {} corpus/sas_catalog \;
for target; do
    mkdir -p "corpus/$target"
    "target/debug/$target" "corpus/$target" -max_total_time="$seconds" -timeout=60 -print_final_stats=1 \
        -artifact_prefix="artifacts/$target-"
done
