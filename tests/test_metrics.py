"""`metrics` and `serve`, with promtool and a real Prometheus."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import time
import urllib.parse
import urllib.request

import pytest

from harness import CHECKOUT, PATIENCE, need, run, wait_until
from scenes import LockChain, hostile_session
from staging import window

pytestmark = pytest.mark.one_server

ALERTS = CHECKOUT / "packaging/alerts.yml"
DASHBOARD = CHECKOUT / "packaging/grafana-dashboard.json"
SLEEPS = '{backend_type="client backend",wait_event_type="Timeout",wait_event="PgSleep",idle="false"}'


def tool(name):
    need(shutil.which(name), f"{name} is missing")
    return shutil.which(name)


def fetch(address, timeout=PATIENCE):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://{address}", timeout=timeout
    ) as answer:
        return answer.read().decode()


def samples(text):
    return {
        name: float(value)
        for name, _, value in (line.rpartition(" ") for line in text.splitlines() if line[0] != "#")
    }


def serve(cluster, *options):
    """Returns its host and port."""
    server = cluster.spawn("waitscope", "serve", "--listen", ":0", *options)
    return re.search(r"http://(127\.0\.0\.1:\d+)/metrics", server.stderr.readline())[1]


def scrape(address):
    return samples(fetch(f"{address}/metrics"))


def test_metrics_pass_promtool_and_agree_with_sql(cluster):
    chain = LockChain.form(cluster)
    hostile_session(cluster)
    text = cluster.cli_raw("metrics").stdout
    for page in (text, fetch(f"{serve(cluster, '--queries', 5)}/metrics")):
        run(tool("promtool"), "check", "metrics", input=page)
    assert not re.search("pid=|queryid|script", text)

    found = samples(text)
    row = cluster.row("SELECT * FROM waitscope_waits WHERE wait_event = 'PgSleep'")
    assert found[f"waitscope_wait_seconds_count{SLEEPS}"] == row["calls"]
    assert found[f"waitscope_wait_seconds_sum{SLEEPS}"] == pytest.approx(row["total_ms"] / 1000)
    for octave in range(31):
        edge = f"{2 ** (octave + 10) / 1e9:.9f}"
        assert found[f'waitscope_wait_seconds_bucket{SLEEPS[:-1]},le="{edge}"}}'] == sum(
            row["histogram"][: octave + 1]
        )
    locks = SLEEPS.replace("Timeout", "Lock").replace("PgSleep", "relation")
    assert found[f"waitscope_waits_in_progress{locks}"] == 2
    waited = cluster.value(
        "SELECT extract(epoch FROM now() - query_start) FROM pg_stat_activity WHERE pid = %s", chain.alter.pid
    )
    assert 0.1 <= found[f"waitscope_longest_wait_in_progress_seconds{locks}"] < waited
    assert 0.2 <= found[f"waitscope_wait_in_progress_seconds{locks}"] < 2 * waited
    assert found['waitscope_lost_total{kind="no_space"}'] == 0
    assert len(set(re.findall(r'queryid="(.*?)"', cluster.cli_raw("metrics", "--queries", 1).stdout))) == 1


def test_no_series_falls_as_sessions_come_go_reset_and_die(make_cluster):
    cluster = make_cluster(capture="trace")
    address, last = serve(cluster, "--queries", 100), {}

    def check():
        now = {
            name: value
            for name, value in scrape(address).items()
            if re.match(r"\w+_(total|sum|count|bucket)\b", name)
        }
        assert [name for name, value in last.items() if now.get(name, 0) < value] == []
        last.update(now)

    script = cluster.folder / "script"
    # A backend that is preempted for as long as it is to sleep does not wait at all.
    script.write_text("SELECT pg_sleep(0.05);\nSELECT waitscope_reset();")
    churn = cluster.spawn("pgbench", "-n", "-C", "-c3", "-t40", "-f", script)
    while churn.poll() is None:
        check()
    assert churn.returncode == 0
    cluster.execute("SELECT waitscope_sweep()")
    victim = cluster.connect()
    victim.execute("SELECT pg_sleep(0.05)")
    check()
    cluster.crash_backend(victim.pid)
    check()
    assert last[f"waitscope_wait_seconds_count{SLEEPS}"] >= 121
    assert last["waitscope_crash_restarts_total"] == 1


def test_active_time_by_owner_is_historys_own_and_names_past_the_cap_are_other(make_cluster):
    cluster = make_cluster()
    address = serve(cluster, "--by", "app,roles", "--by", "db", "--by-limit", 2)
    with window(cluster) as period:
        for name in ("first", 'a"\\', "third", "fourth", "first"):
            with window(cluster), cluster.connect(capture="stats", application_name=name) as session:
                session.execute("SELECT pg_sleep(0.1)")
            scrape(address)
    page = fetch(f"{address}/metrics")
    run(tool("promtool"), "check", "metrics", input=page)
    rows = cluster.cli("load", *period.options, "--by", "application", "--event", "Timeout")
    slept = {row["application_name"]: row["total_ms"] / 1000 for row in rows}
    series = re.findall(
        r'^waitscope_(\w+)_active_seconds_total.\w+="(.*)",.*"Timeout". (.*)', page, re.MULTILINE
    )
    assert {(kind, name): float(value) for kind, name, value in series} == pytest.approx(
        {
            ("application", "first"): slept["first"],
            ("application", r"a\"\\"): slept['a"\\'],
            ("application", "<other>"): slept["third"] + slept["fourth"],
            ("database", "postgres"): sum(slept.values()),
            ("user", "postgres"): sum(slept.values()),
        },
        abs=1e-4,
    )
    # These are released too. abi/metrics.txt is made from saved files, which give no such series.
    for kind, label in (("database", "datname"), ("user", "usename"), ("application", "application_name")):
        name = f"waitscope_{kind}_active_seconds_total"
        assert f"# TYPE {name} counter" in page
        assert set(re.findall(rf'^{name}.(\w+)=".*",(\w+)=', page, re.M)) == {(label, "wait_event_type")}


def test_the_lean_set_is_a_fraction_and_keeps_what_the_alerts_read(make_cluster):
    cluster = make_cluster(capture="stats")
    LockChain.form(cluster)
    cluster.execute("CHECKPOINT")
    full, text = samples(cluster.cli_raw("metrics").stdout), cluster.cli_raw("metrics", "--lean").stdout
    run(tool("promtool"), "check", "metrics", input=text)
    assert len(samples(text)) < len(full) / 2
    with_buckets = re.findall(r'_bucket.*wait_event="(\w+)".*le="\d', text)
    assert {event.lower() for event in with_buckets} == {"walsync"}
    assert set(re.findall(r"waitscope_\w+", ALERTS.read_text())) <= set(re.findall(r"waitscope_\w+", text))
    assert re.search(r'_bucket.*"(?i:walsync)".*le="0.067108864"', text)
    assert 'idle="true"' not in text


def test_serve_waits_for_its_server_and_follows_a_restart(make_cluster):
    cluster = make_cluster(start=False)
    address = serve(cluster)
    for sleeps in (3, 1):
        assert scrape(address)["waitscope_up"] == 0
        cluster.start()
        with cluster.connect(capture="stats") as session:
            session.execute(f"SELECT pg_sleep(0.001) FROM generate_series(1, {sleeps})")
        calls = cluster.value("SELECT calls FROM waitscope_waits WHERE wait_event = 'PgSleep'")
        found = scrape(address)
        assert (found["waitscope_up"], found[f"waitscope_wait_seconds_count{SLEEPS}"]) == (1, calls)
        cluster.stop()


def test_a_crash_that_the_server_does_not_restart_from_fires_the_alert_after_the_next_start(
    make_cluster, tmp_path
):
    cluster, name = (
        make_cluster(capture="stats", restart_after_crash="off"),
        "waitscope_unclean_stop_timestamp_seconds",
    )
    address, victim = serve(cluster), cluster.connect()
    assert scrape(address)[name] == 0
    cluster.expect_crash()
    os.kill(victim.pid, signal.SIGKILL)
    wait_until(lambda: not cluster.running, "the postmaster to give up")
    cluster.start()
    found = scrape(address)
    assert (found["waitscope_crash_restarts_total"], found[name]) == (
        0,
        pytest.approx(time.time(), abs=PATIENCE),
    )

    # In promtool's tests the time begins at 0.
    fires = {"expr": 'count(ALERTS{alertname="PostgresCrashed"}) or vector(0)'}
    checks = [fires | {"eval_time": at, "exp_samples": [{"value": n}]} for at, n in (("30m", 1), ("50m", 0))]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": "1500+0x60"}],
        "promql_expr_test": checks,
    }
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": [case]}))
    run(tool("promtool"), "test", "rules", tmp_path / "test.yml")


def test_a_collectors_file_says_so_when_the_server_has_gone(make_cluster, tmp_path):
    cluster, file = make_cluster(), tmp_path / "waitscope.prom"
    cluster.cli_raw("metrics", "-o", file)
    assert samples(file.read_text())["waitscope_up"] == 1
    cluster.stop()
    assert cluster.cli_raw("metrics", "-o", file, check=False).returncode == 1
    assert samples(file.read_text()) == {"waitscope_up": 0}


def test_slow_and_oversized_requests_keep_nobody_out(cluster, product):
    address = serve(cluster)
    host, port = address.split(":")

    def answer_to(request):
        with socket.create_connection((host, port), timeout=PATIENCE) as client:
            client.sendall(request)
            return b"".join(iter(lambda: client.recv(1 << 16), b""))

    with contextlib.ExitStack() as held:
        for request in [b"", b"GET /metr", b"GET /metrics HTTP/1.1\r\n\r\n"] * 40:
            held.enter_context(socket.create_connection((host, port))).sendall(request)
        # The fetch gives up before their deadline.
        assert samples(fetch(f"{address}/metrics", timeout=5))["waitscope_up"] == 1
    assert answer_to(b"GET /metrics HTTP/1.1\r\nX: " + b"x" * 100_000).startswith(b"HTTP/1.1 431")
    assert answer_to(b"\x16\x03\x01\x02\x00").startswith(b"HTTP/1.1 400")
    assert answer_to(b"POST /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n").startswith(
        b"HTTP/1.1 405"
    )
    assert re.match(rb"HTTP/1.[01] 404", answer_to(b"GET /other HTTP/1.0\r\n\r\n"))
    assert answer_to(b"HEAD /metrics HTTP/1.1\r\n\r\n").endswith(b"close\r\n\r\n")
    taken = product.run("serve", "--listen", address, "-D", cluster.datadir, check=False)
    assert (taken.returncode, "choose another address" in taken.stderr) == (1, True)


def test_prometheus_scrapes_two_clusters_and_runs_the_dashboard_and_the_alerts(make_cluster, tmp_path):
    busy, quiet = make_cluster(capture="stats"), make_cluster(capture="stats")
    targets = [serve(cluster, "--queries", 10) for cluster in (busy, quiet)]
    run(tool("promtool"), "check", "rules", ALERTS)
    config = {
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [str(ALERTS)],
        "scrape_configs": [{"job_name": "waitscope", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "config.yml").write_text(json.dumps(config))
    log = tmp_path / "log"
    with log.open("w") as output:
        # Debian's build would otherwise keep its data under /var/lib.
        options = ("--config.file=config.yml", "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
        busy.spawn(tool("prometheus"), *options, cwd=tmp_path, stderr=output)
    LockChain.form(busy)
    busy.execute("CREATE TABLE events (n int)")
    (busy.folder / "script").write_text("INSERT INTO events VALUES (1)")
    busy.spawn("pgbench", "-n", "-R50", "-T120", "-f", busy.folder / "script")
    wait_until(lambda: "ready to receive web requests" in log.read_text(), "Prometheus to start")
    listening = wait_until(lambda: re.search(r'Listening on".*address=(\S+)', log.read_text()), "its address")
    api = f"{listening[1]}/api/v1"

    def query(expression):
        answer = json.loads(fetch(f"{api}/query?{urllib.parse.urlencode({'query': expression})}"))
        return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]

    def of_panel(target, instance):
        return query(target["expr"].replace("$instance", instance).replace("$__rate_interval", "2s"))

    wait_until(lambda: query("count(count_over_time(waitscope_up[1m]) > 11) == 2"), "two seconds of both", 60)
    panels = json.loads(DASHBOARD.read_text())["panels"]
    for panel in panels:
        for target in panel["targets"]:
            wait_until(lambda target=target: of_panel(target, targets[0]), f"data for {panel['title']}")

    def load(instance):
        return {
            labels["wait_event_type"]: value for labels, value in of_panel(panels[0]["targets"][0], instance)
        }

    wait_until(lambda: load(targets[0]).get("Lock") == pytest.approx(2, abs=0.02), "two stuck sessions")
    assert load(targets[1]).get("Lock", 0) == 0

    def rules():
        return json.loads(fetch(f"{api}/rules"))["data"]["groups"][0]["rules"]

    wait_until(lambda: {rule["health"] for rule in rules()} == {"ok"}, "every rule to be evaluated")
    assert not [alert for rule in rules() if "WalSync" not in rule["name"] for alert in rule["alerts"]]
    # Without its threshold, each has series to judge. Only a standby would give SyncRep one.
    for rule in rules():
        expression = re.sub(r"[=>]=? [\d.]+$", "", rule["query"]).replace("SyncRep", "relation")
        # A scrape that takes longer than its interval hides the series until the next.
        wait_until(lambda expression=expression: query(expression), f"series for {rule['name']}")

    quiet.crash_backend(quiet.connect().pid)
    wait_until(
        lambda: query(f'ALERTS{{alertname="PostgresCrashed",instance="{targets[1]}"}}'),
        "the alert of a crash",
    )
    quiet.stop()
    wait_until(
        lambda: query(f'ALERTS{{alertname="WaitscopeDown",instance="{targets[1]}"}}'), "the alert of a stop"
    )
