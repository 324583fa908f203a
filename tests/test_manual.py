"""The examples of the README, the SQL page and the recipes, run as they are printed."""

import re

import pytest

from harness import CHECKOUT, run, wait_until

pytestmark = pytest.mark.one_server

SQL_PAGES = ("docs/sql.md", "docs/windows.md")


def blocks(page, language, heading=None):
    text = (CHECKOUT / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    found = re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
    assert found, f"{page} has no {language} example there"
    return found


def shell(cluster, script, **variables):
    env = cluster.client_env | {name: str(value) for name, value in variables.items()}
    env |= {"PGDATA": str(cluster.datadir), "PATH": f"{cluster.server.product.cli.parent}:{env['PATH']}"}
    return run("bash", "-euc", script, env=env, cwd=cluster.folder).stdout


def recipe(heading, language="sh"):
    return blocks("docs/recipes.md", language, heading)


@pytest.fixture
def cluster(make_cluster):
    cluster = make_cluster(capture="trace")
    cluster.execute("CREATE TABLE orders (id int)")
    return cluster


def block(cluster):
    holder, waiter = cluster.connect(), cluster.connect()
    holder.execute("BEGIN; LOCK orders")
    pending = waiter.start("SELECT * FROM orders")
    wait_until(lambda: cluster.value("SELECT count(*) FROM waitscope_blockers WHERE duration_ms > 250"))
    return holder, waiter, pending


def test_each_sql_example_returns_rows(cluster):
    cluster.connect().execute("INSERT INTO orders VALUES (1); SELECT pg_sleep(0.11)")
    block(cluster)
    wait_until(lambda: cluster.rows("SELECT 1 FROM waitscope_load() WHERE wait_event = 'relation'"))
    for example in (each for page in (*SQL_PAGES, "README.md") for each in blocks(page, "sql")):
        assert cluster.psql(input=example.replace("CREATE EXTENSION waitscope;", "")), example


def test_the_sql_page_names_every_setting_object_and_column(cluster):
    names = cluster.column(
        """SELECT name FROM pg_settings WHERE name LIKE 'waitscope.%%'
           UNION SELECT unnest(proargnames || proname::text) FROM pg_proc
                 WHERE pronamespace = 'public'::regnamespace
           UNION SELECT unnest(ARRAY[table_name, column_name]::text[]) FROM information_schema.columns
                 WHERE table_schema = 'public' AND table_name <> 'orders'"""
    )
    page = "".join((CHECKOUT / page).read_text() for page in (*SQL_PAGES, "docs/proposal.md"))
    assert len(names) > 100
    names = [re.sub(r"(?<=waitscope_)read_|_1_1$", "", name) for name in names]
    assert [name for name in names if not re.search(rf"[` ]{re.escape(name)}\b", page)] == []


def test_links_between_pages_lead_somewhere():
    pages = [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]
    links = [
        (page, link) for page in pages for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


def test_recipe_for_logging_slow_executions(cluster):
    session = cluster.connect()
    cluster.psql(input=recipe("One slow execution", "sql")[0])
    wait_until(lambda: session.value("SHOW waitscope.log_min_duration") == "200ms")
    session.execute("SELECT pg_sleep(0.25)")
    cluster.wait_for_log("waitscope: duration: .* Timeout:PgSleep")


def test_recipe_for_the_root_of_a_queue_that_goes_on(cluster):
    holder, _, _ = block(cluster)
    shown = cluster.psql(input=recipe("A queue behind an idle transaction", "sql")[0])
    assert shown.startswith(f"{holder.pid}|idle in transaction") and '{BEGIN,"LOCK orders"}' in shown


def test_recipe_for_the_p99_of_fsync(cluster):
    cluster.connect().execute("INSERT INTO orders VALUES (1)")
    assert "walsync" in shell(cluster, recipe("The p99 of fsync")[0]).lower()
    assert "client backend|" in cluster.psql(input=recipe("The p99 of fsync", "sql")[0])


def test_recipe_for_a_killed_session(cluster):
    _, waiter, _ = block(cluster)
    cluster.crash_backend(waiter.pid)
    look, save = recipe("A killed session")
    shown = shell(cluster, look, PID=waiter.pid)
    assert re.search(rf"\b{waiter.pid}\b.*died.*relation", shown)
    assert "AccessShareLock on relation" in shown
    shell(cluster, save)
    assert "FROM orders" in (cluster.folder / "incident.html").read_text()


def test_recipe_for_before_and_after_a_deploy(cluster):
    before, after = recipe("Before and after a deploy")
    session = cluster.connect()
    session.execute("SELECT pg_sleep(0.001)")
    shell(cluster, before)
    session.execute("SELECT pg_sleep(0.1)")
    assert "pg_sleep(?)" in shell(cluster, after)
