#!/bin/sh
# Meson's step that runs cargo: cargo-build.sh CARGO DEFAULT_TARGET_DIR PACKAGE PROFILE [RESULT OUTPUT]...
set -eu

cargo=$1 target=${CARGO_TARGET_DIR:-$2} package=$3 profile=$4
shift 4
build=$PWD

cd "$(dirname "$0")/.."
"$cargo" build --target-dir "$target" --package "$package" --profile "$profile"

# An unchanged file keeps its time, so nothing is linked again. A running program keeps the old one.
while [ $# -gt 0 ]; do
    cmp -s "$target/$profile/$1" "$build/$2" || cp --remove-destination "$target/$profile/$1" "$build/$2"
    shift 2
done
