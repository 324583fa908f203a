#!/usr/bin/env bash
# Stages an incident on a throw-away cluster of the distribution's PostgreSQL, and prints its diagnosis.
# With --ui [OPTION...], it leaves it open in the explorer instead, until Ctrl-C.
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
    # A second signal, such as the one that make passes on, must not leave the server running.
    trap '' INT TERM HUP
    [[ -z ${shop:-} ]] || kill "$shop" 2>/dev/null || true
    if [[ -e $data/postmaster.pid ]]; then
        as_server "$bin/pg_ctl" stop --silent --pgdata "$data" --mode fast || true
    fi
    rm -rf "$work" "$segments"
}
trap clean_up EXIT
trap 'trap "" INT TERM HUP; exit 130' INT TERM HUP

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

export PGHOST=$work/cluster PGUSER=postgres PGDATA=$data PATH=$work/usr/local/bin:$bin:$PATH
pgbench --initialize --scale 2 2>"$work/pgbench.log" || { cat "$work/pgbench.log" >&2; exit 1; }
psql --no-psqlrc --quiet --command 'CREATE ROLE shop LOGIN SUPERUSER; CREATE ROLE ann LOGIN SUPERUSER'

echo "Staging an incident: while a shop is busy, someone leaves a transaction open for 4 seconds"
PGAPPNAME=checkout pgbench --username shop --no-vacuum --client 8 --rate 150 --time 3600 postgres >/dev/null &
shop=$!
sleep 4
PGAPPNAME=price-fix psql --username ann --no-psqlrc --quiet --output /dev/null postgres <<'SQL'
BEGIN;
UPDATE pgbench_branches SET filler = 'sale' WHERE bid = 1;
SELECT count(*) FROM pgbench_tellers;
\! sleep 4
COMMIT;
SQL
sleep 4

# show LINES ARGUMENT...
show() {
    printf '\n$ waitscope %s\n' "${*:2}"
    waitscope "${@:2}" | sed -n "1,$1p"
}

if [[ ${1:-} == --ui ]]; then
    echo "Open this address, and drag over the spike:"
    waitscope ui "${@:2}"
else
    echo "It is over, and they have gone. What happened?"
    show 20 history --last 12s --by type
    show 7 objects --last 12s --limit 1
    show 8 blockers --last 12s --limit 1
fi
