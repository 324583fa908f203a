#!/bin/sh
# Runs the end-to-end tests, after rebuilding what has changed. The arguments are pytest's:
#
#   scripts/e2e.sh --server stock --server hooked -k orphan
set -eu

cd "$(dirname "$0")/.."
scripts/deps.sh python
PATH=$(scripts/deps.sh --bin):$PATH
exec pytest "$@"
