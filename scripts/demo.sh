#!/usr/bin/env bash
# Runs pgbench on a throw-away cluster of the distribution's PostgreSQL, and prints what it waited for.
set -euo pipefail

cd "$(dirname "$0")/.."
unset "${!PG@}"
umask 022
work=$(mktemp -d /tmp/waitscope-demo.XXXXXX)
segments=$(mktemp -d /dev/shm/waitscope-demo.XXXXXX)
data=$work/cluster/data

# PostgreSQL refuses to run as root.
as_server() {
    if ((EUID == 0)); then
        setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups env --chdir=/ "$@"
    else
        "$@"
    fi
}

clean_up() {
    if [[ -e $data/postmaster.pid ]]; then
        as_server "$bin/pg_ctl" stop --silent --pgdata "$data" --mode fast || true
    fi
    rm -rf "$work" "$segments"
}
trap clean_up EXIT

bin=$(scripts/build.py --stage "$work" stock)
chmod 711 "$work"
mkdir -m 700 "$work/cluster"
((EUID != 0)) || chown nobody: "$work/cluster" "$segments"

echo "Starting a throw-away $("$bin/pg_config" --version) with waitscope.capture = stats"
as_server "$bin/initdb" --pgdata "$data" --username postgres --auth trust --no-locale --no-sync >/dev/null
cat >>"$data/postgresql.conf" <<CONF
listen_addresses = ''
unix_socket_directories = '$work/cluster'
shared_buffers = 16MB
shared_preload_libraries = 'waitscope'
waitscope.capture = stats
waitscope.directory = '$segments'
CONF
if ! as_server "$bin/pg_ctl" start --silent --pgdata "$data" --log "$work/cluster/log"; then
    cat "$work/cluster/log" >&2
    exit 1
fi

echo "Running pgbench with 8 clients for 5 seconds"
export PGHOST=$work/cluster PGUSER=postgres
"$bin/pgbench" --initialize --scale 2 2>"$work/pgbench.log" || { cat "$work/pgbench.log" >&2; exit 1; }
"$bin/pgbench" --no-vacuum --client 8 --time 5 | grep '^tps'

# show LINES ARGUMENT...
show() {
    printf '\n$ waitscope %s | head -n %s\n' "${*:2}" "$1"
    PGDATA=$data "$work/usr/local/bin/waitscope" "${@:2}" | sed -n "1,$1p"
}
show 9 waits --no-idle
show 14 queries --limit 3
