#!/usr/bin/env bash
# installcheck.sh PG_CONFIG
#
# Runs postgres/regress on the installed extension. That must be preloaded, so the server is a throw-away one with
# only a Unix socket, and no existing cluster is touched.
set -euo pipefail

cd "$(dirname "$0")/.."
die() { echo "waitscope: $*" >&2; exit 1; }

command -v "$1" >/dev/null || die "cannot run $1. Set PG_CONFIG to your server's pg_config."
[[ -e $("$1" --pkglibdir)/waitscope.so ]] || die "it is not installed for $("$1" --version). Run make install first."
pg_regress=$(dirname "$("$1" --pgxs)")/../test/regress/pg_regress
[[ -x $pg_regress ]] || die "$pg_regress is missing. It comes with the server's development files."
bindir=$("$1" --bindir)
unset "${!PG@}"

work=$(mktemp -d /tmp/waitscope-check.XXXXXX)
trap 'rm -rf "$work"' EXIT
cp -r postgres/regress/. "$work"
# PostgreSQL refuses to run as root.
as_server=()
if ((EUID == 0)); then
    chown -R nobody: "$work"
    as_server=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups)
fi
if ! "${as_server[@]}" env --chdir="$work" "$pg_regress" --bindir="$bindir" --temp-instance=cluster \
    --temp-config=server.conf --no-locale waitscope; then
    cp "$work"/regression.{diffs,out} . || cat "$work"/log/*.log >&2
    die "the check failed. Any differences are in $PWD/regression.diffs."
fi
