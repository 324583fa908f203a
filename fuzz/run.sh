#!/usr/bin/env bash
# fuzz/run.sh [SECONDS [TARGET...]]
#
# Fuzzes each target for so many seconds (120), with overflow checks. An input fails if it takes over 10 s or
# 512 MB. The corpus and the failing inputs stay in target/fuzz; delete that folder
# after a change to the segment's layout.
#
# Stable Rust will do, since no sanitizer is used: the only unsafe code reached reads a mapped file, whose bounds
# AddressSanitizer does not know.
set -euo pipefail

cd "$(dirname "$0")/.."
die() { echo "waitscope: $*" >&2; exit 1; }

seconds=${1:-120}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "'$seconds' is not a number of seconds. Usage: $0 [SECONDS [TARGET...]]"
targets=("${@:2}")
((${#targets[@]})) || targets=(segment saved history sql_text)

command -v cargo-fuzz >/dev/null || die "cargo-fuzz is missing. Run: cargo install cargo-fuzz --locked"
command -v c++ >/dev/null || die "libFuzzer needs a C++ compiler. On Debian, run: apt-get install g++"

work=$PWD/target/fuzz
# The segment's corpus is a set of edits to this file, so it is made once.
export WAITSCOPE_SAMPLE=$work/sample.segment
if [[ ! -e $work/seeded ]]; then
    mkdir -p "$work"/corpus/{segment,saved,sql_text}
    WAITSCOPE_SAVE_SAMPLE=$WAITSCOPE_SAMPLE cargo test --quiet --package waitscope --lib a_damaged_segment
    rm -f "$work/corpus/saved/file"
    cargo run --quiet --package waitscope-cli -- save --file "$WAITSCOPE_SAMPLE" "$work/corpus/saved/file"
    fuzz/unpack.py <"$work/corpus/saved/file" >"$work/corpus/saved/lines"
    cat >"$work/corpus/sql_text/statement" <<'SQL'
 SELECT "a""b", $1, 'it''s', E'\'' -- more
'b', U&'\0061' UESCAPE '!', B'01', $é$ $$ $é$, 1.e-9, 0xF_F /* a /* b */ */ FROM t
SQL
    touch "$work/seeded"
fi
mkdir -p "$work/corpus/history"
cat tests/fixtures/history-1/*.wsh >"$work/corpus/history/fixture"

for target in "${targets[@]}"; do
    mkdir -p "$work/failures/$target"
    cargo fuzz run --sanitizer none --target-dir "$work/build" --codegen-units 16 \
        "$target" "$work/corpus/$target" -- \
        -max_total_time="$seconds" -timeout=10 -rss_limit_mb=512 -len_control=20 \
        -artifact_prefix="$work/failures/$target/" -print_final_stats=1 2>&1 | tee "$work/$target.log"
done
