"""`ui`, in headless Chromium: staged incidents, reached by dragging and clicking."""

import contextlib
import http.client
import re
import shutil
import subprocess
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect

from chromium import browser
from harness import CHECKOUT, PATIENCE
from scenes import ACTIVE_CHARACTER, LockChain, hostile_session
from staging import damage, moment, objects, repeat, window

pytestmark = pytest.mark.one_server
expect.set_options(timeout=1000 * PATIENCE)

LISTS = ("query", "event", "application", "user", "client", "database", "backend_type")
PROCEDURE = """CREATE PROCEDURE close_day() LANGUAGE plpgsql AS $$ BEGIN
    PERFORM pg_sleep(0.3); PERFORM count(*) FROM generate_series(1, 200000); END $$"""


@pytest.fixture(scope="module")
def day(make_module_cluster):
    """A quiet time, a queue behind an idle transaction, a query that has got slower, and a traced call."""
    cluster = make_module_cluster(capture="stats")
    cluster.execute(PROCEDURE)
    api = cluster.connect(application_name="api")
    with window(cluster) as quiet:
        repeat(api, "SELECT pg_sleep(0.005), 1", 20, 1.5)
    with window(cluster, quiet) as slower:
        repeat(api, "SELECT pg_sleep(0.05), 1", 20, 1.5)
    with window(cluster, slower) as locked:
        chain = LockChain.form(cluster)
        time.sleep(1.5)
        chain.release(cluster)
    with window(cluster, locked) as called:
        cluster.connect(capture="trace").execute("CALL close_day()")
        hostile_session(cluster)
    objects(cluster, locked, named="public.orders")
    whole = ("--since", quiet.since.isoformat(), "--until", called.until.isoformat())
    return SimpleNamespace(
        cluster=cluster, chain=chain, quiet=quiet, slower=slower, locked=locked, called=called, whole=whole
    )


@contextlib.contextmanager
def serving(product, *options):
    command = [product.cli, "ui", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env={"TZ": "Asia/Kolkata"}) as ui:
        try:
            yield ui.stdout.readline().strip()
        finally:
            ui.kill()


@contextlib.contextmanager
def exploring(product, *options):
    """The page must fetch nothing from elsewhere, and log nothing."""
    with serving(product, *options) as address, browser(base := address.partition("?")[0]) as (page, asked):
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(address)
        yield page
        assert (complaints, [it for it in asked if not it.startswith(base)]) == ([], [])


def click(page, selector):
    with page.expect_navigation():
        page.locator(selector).first.click()


def drag(page, period):
    first, last = (
        page.locator(f'#load rect[data-{end}="{getattr(period, end).timestamp():.0f}"]').bounding_box()
        for end in ("since", "until")
    )
    page.mouse.move(first["x"] + first["width"] / 2, first["y"] + 50)
    page.mouse.down()
    page.mouse.move(last["x"] + last["width"] / 2, last["y"] + 60, steps=3)
    with page.expect_navigation():
        page.mouse.up()


def state(page):
    return {key: values[0] for key, values in parse_qs(urlsplit(page.url).query).items()}


def period_of(page):
    return moment(state(page)["since"]), moment(state(page)["until"])


def test_a_drag_and_a_click_reach_the_root_of_a_queue_and_back_retraces_them(day, product):
    with exploring(product, "-D", day.cluster.datadir, *day.whole) as page:
        start = page.url
        expect(page.locator("#zone")).to_have_text("IST")
        expect(page.locator("#load .legend")).to_contain_text(re.compile(r"run queue\d+ core"))
        drag(page, day.locked)
        assert period_of(page) == (day.locked.since, day.locked.until)
        assert page.locator("#event .name").first.inner_text() == "Lock:relation"
        assert page.locator('#load g[fill="#d75f5f"] rect').count() >= 2
        click(page, "#incidents a")
        root = f"pid {day.chain.holder.pid} (forgotten), idle in transaction"
        assert root in page.inner_text("#one-incident b")
        assert "│  SELECT count(*) FROM orders" in page.inner_text("#one-incident .tree")
        click(page, "#objects a:has-text('public.orders')")
        assert "ALTER TABLE orders" in page.inner_text("#one-object")
        click(page, "#executions a:has-text('SELECT id FROM orders')")
        assert root in page.inner_text("#one-execution .tree")
        for _ in range(4):
            page.go_back()
        assert page.url == start


def test_the_figures_are_the_command_lines_with_and_without_filters(day, product):
    with exploring(product, "-D", day.cluster.datadir, *day.whole) as page:

        def check(*filters):
            for by in LISTS:
                table = day.cluster.cli_raw("load", *day.whole, *filters, "--by", by, "-n", 6).stdout
                printed = re.findall(
                    r"^ *([\d.]+) +([\d.]+%) +(0|[\d.]+ .?s) (?!.* more\)$)", table, re.MULTILINE
                )
                shown = page.locator(f"#{by} tbody").locator(".active, .share, .time").all_inner_texts()
                assert shown == [figure for row in printed for figure in row] != [], by
            assert f": {page.inner_text('#mean')} active sessions" in table

        check()
        click(page, "#application a:text-is('api')")
        check("--application", "api")
        click(page, "#event a:text-is('Timeout:PgSleep')")
        check("--application", "api", "--event", "PgSleep")
        assert page.locator(".chips b").all_inner_texts() == ["api", "Timeout:PgSleep"]
        click(page, ".chips a")
        check("--event", "PgSleep")


def test_a_query_that_got_slower_has_its_quantiles_its_heat_map_and_the_part_that_changed(day, product):
    with exploring(product, "-D", day.cluster.datadir, *day.whole, "--app", "api") as page:
        click(page, "#query a:has-text('pg_sleep')")
        assert re.search(r"Executions\n40\n", page.inner_text("#one-query .figures"))
        steps = page.locator("#one-query .columns title").all_text_contents()
        medians = [float(re.search(r"p50  ([\d.]+) ms", step)[1]) for step in steps]
        assert min(medians) < 25 < 43 < max(medians)
        click(page, "#load .legend a:has-text('PgSleep')")
        assert "What usually helps" in page.inner_text("#one-event")
        steps = page.locator("#one-event .columns title").all_text_contents()
        waits = day.cluster.cli("waits", *day.whole, "--event", "PgSleep")[0]["calls"]
        assert sum(int(re.search(r"\n(\d+) wait", step)[1]) for step in steps) == waits
        drag(page, day.slower)
        click(page, "a:text-is('Compare')")
        rows = day.cluster.cli("diff", *day.slower.options, "--app", "api", "--event", "PgSleep")
        shown = [float(it) for it in page.locator("#compare .inner .n").all_inner_texts()[-3:]]
        parts = [rows[0][part] for part in ("more_executions", "more_waits", "longer_waits")]
        assert shown == pytest.approx(parts, abs=0.006)
        assert shown[2] > 0.1


def test_a_traced_call_has_a_timeline_by_statement(day, product):
    with exploring(product, "-D", day.cluster.datadir, *day.called.options) as page:
        click(page, "#executions a:has-text('CALL close_day')")
        shares = (
            page.locator("#one-execution table:has-text('Where its')").locator("td.share").all_inner_texts()
        )
        assert sum(float(share[:-1]) for share in shares) == pytest.approx(100, abs=0.5)
        sleep, count = (
            page.locator(f".timeline tr:has-text('{name}') rect").first.bounding_box()
            for name in ("Timeout:PgSleep", "generate_series")
        )
        assert sleep["x"] + sleep["width"] <= count["x"] + 1
        lane = page.locator(".timeline .split").first.bounding_box()
        assert sleep["width"] / lane["width"] == pytest.approx(
            float(page.inner_text("#one-execution tr:has-text('PgSleep') .share")[:-1]) / 100, abs=0.01
        )


def test_names_stay_text_in_every_list_and_filter_at_any_width_and_in_the_dark(day, product):
    with exploring(product, "-D", day.cluster.datadir, *day.called.options) as page:
        for by in ("user", "application", "query"):
            click(page, f"#{by} a:has-text('<script>')")
            assert page.locator(f"#{by} tbody tr").count() == 1
        assert page.locator("body script, img, iframe, body [style]").count() == 0
        assert not ACTIVE_CHARACTER.search(page.inner_text("body"))
        backgrounds = set()
        for width, scheme in ((1024, "light"), (2560, "dark")):
            page.set_viewport_size({"width": width, "height": 800})
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
            backgrounds.add(page.evaluate("() => getComputedStyle(document.body).backgroundColor"))
        assert len(backgrounds) == 2


def test_the_keyboard_chooses_a_window_and_a_typed_mistake_says_why(day, product):
    with exploring(product, "-D", day.cluster.datadir, *day.whole) as page:
        page.focus("#load .plot")
        for key in ("Home", "ArrowRight", "Shift+ArrowRight"):
            page.keyboard.press(key)
        expect(page.locator(".tip")).to_contain_text("active")
        with page.expect_navigation():
            page.keyboard.press("Enter")
        assert [(end - day.quiet.since).total_seconds() for end in period_of(page)] == [1, 3]
        for typed, words in (("half past", "Invalid value 'half past'"), ("1h", "Active sessions")):
            page.fill("[name=since]", typed)
            with page.expect_navigation():
                page.keyboard.press("Enter")
            assert words in page.inner_text("main")
        assert "not watched" in page.inner_text("#load .legend")


def test_it_is_live_until_one_looks_back_and_follows_the_server_down(make_cluster, product):
    cluster = make_cluster()
    with exploring(product, "-D", cluster.datadir, "--last", "5m") as page:
        assert "capture is probably off" in page.inner_text("#notes")
        cluster.connect(capture="stats", application_name="newcomer").execute("SELECT pg_sleep(0.2)")
        expect(page.locator("#application")).to_contain_text("newcomer")
        click(page, "a.live")
        assert page.locator("body[data-live]").count() == 0
        click(page, "a:text-is('Go live')")
        cluster.stop()
        expect(page.locator(".state")).to_have_text("Not running")
        assert "newcomer" in page.inner_text("#application")
        click(page, "a:has-text('Earlier')")
        assert "The history has nothing for" in page.inner_text("#notes")


def test_it_reads_a_saved_file_a_folder_and_what_release_1_0_saved(day, product, tmp_path):
    day.cluster.cli_raw("save", *day.locked.options, tmp_path / "saved")
    for path, words in (
        (tmp_path / "saved", "(forgotten), idle in transaction"),
        (CHECKOUT / "tests/fixtures/history-1", "This history ends at"),
        (CHECKOUT / "tests/fixtures/format-1.waitscope", "written by waitscope 1.0"),
    ):
        with exploring(product, "--file", path) as page:
            assert words in page.inner_text("main")
            assert page.locator("#load g[fill] rect").count() > 0


def test_a_comparison_marks_damaged_history_as_a_warning(product, tmp_path):
    copy = damage(shutil.copytree(CHECKOUT / "tests/fixtures/history-1", tmp_path / "copy"))
    with exploring(product, "--file", copy, "--last", "1m") as page:
        page.goto(f"{page.url}&against=1m")
        notes = page.locator("#compare .note").all_inner_texts()
        losses = [note for note in notes if "damaged block" in note]
        assert page.locator("#compare .warn").all_inner_texts() == losses
        assert len(notes) > len(losses) == 2


def test_only_its_own_token_and_host_get_a_page_and_nothing_can_be_written(day, product):
    with (
        serving(product, "-D", day.cluster.datadir) as address,
        serving(product, "-D", day.cluster.datadir) as other,
    ):
        _, host, path, *_ = urlsplit(address)

        def ask(path, method="GET", **headers):
            with contextlib.closing(http.client.HTTPConnection(host, timeout=PATIENCE)) as connection:
                connection.request(method, path, headers=headers)
                answer = connection.getresponse()
                return answer.status, "PostgreSQL" in answer.read().decode(), answer.headers

        assert re.fullmatch(r"127\.0\.0\.1:\d+/[0-9a-f]{32}/", host + path)
        status, has_figures, headers = ask(path, Host="localhost:9655")
        assert (status, has_figures, headers["Referrer-Policy"]) == (200, True, "no-referrer")
        assert re.fullmatch(
            r"default-src 'none'(; [-a-z]+ ('self'|'none'|data:))+", headers["Content-Security-Policy"]
        )
        for refused in ("/", path[:-2] + "/", urlsplit(other).path, "/script.js"):
            assert ask(refused)[:2] == (403, False), refused
        assert ask(path, Host="example.com")[:2] == (403, False)
        assert [ask(path, "POST")[0], ask(path + "../../etc/passwd")[0]] == [405, 404]
    refused = product.run("ui", "--listen", "0.0.0.0:0", check=False)
    assert (refused.returncode, "ssh -L" in refused.stderr) == (2, True)
