#!/usr/bin/env bash
# Runs every linter, and fails at the end if any did. The C compiler's warnings are errors in every build.
set -uo pipefail

cd "$(dirname "$0")/.." || exit
PATH=$(scripts/deps.sh --bin):$PATH
failed=()

check() {
    echo "$*"
    "$@" || failed+=("$1 $2")
}

mapfile -t shell_scripts < <(git ls-files '*.sh' .ci/run)
mapfile -t python_programs < <(git ls-files '*.py' ':!tests/')
mapfile -t javascript < <(git ls-files '*.js')

check shellcheck --external-sources "${shell_scripts[@]}"
check ruff check --quiet
check ruff format --check --quiet
check mypy --strict "${python_programs[@]}" tests/harness tests/conftest.py
check oxlint --deny-warnings --deny suspicious "${javascript[@]}"
check tsc --checkJs --allowJs --noEmit --strict --target es2022 --moduleDetection force --skipLibCheck "${javascript[@]}"
check cargo fmt --all --check
check cargo clippy --quiet --workspace --all-targets --features synthetic -- -D warnings
RUSTDOCFLAGS='-D warnings' check cargo doc --quiet --no-deps -p waitscope

if ((${#failed[@]})); then
    printf 'waitscope: failed: %s\n' "${failed[@]}" >&2
    exit 1
fi
