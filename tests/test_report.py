"""`report`, in headless Chromium."""

import re
import stat

import pytest

from chromium import browser
from harness import wait_until
from scenes import ACTIVE_CHARACTER, LockChain, hostile_session

pytestmark = pytest.mark.one_server


def test_the_page_shows_the_incident_fetches_nothing_and_runs_nothing(make_cluster, tmp_path):
    cluster = make_cluster(ring_size="8kB")
    empty, path = tmp_path / "empty.html", tmp_path / "report.html"
    cluster.cli_raw("report", "-o", empty)
    chain = LockChain.form(cluster)
    hostile_session(cluster)
    cluster.pgbench("-t", 300, script="SELECT", env={"PGOPTIONS": "-c waitscope.capture=trace"})
    stuck = "SELECT 1 FROM waitscope_history WHERE wait_event = 'relation' AND active_sessions > 1.99"
    wait_until(lambda: cluster.rows(stuck), "a whole second of two stuck sessions")
    chain.release(cluster)
    cluster.cli_raw("report", "-o", path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert not ACTIVE_CHARACTER.search(path.read_text())

    with browser(allowed=tmp_path.as_uri()) as (page, asked):
        complaints = []
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(path.as_uri())
        assert (asked, complaints) == ([path.as_uri()], [])
        assert page.locator("script, img, iframe, object").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        # By the chart's own axis, the tallest red box is two sessions high.
        top = float(page.locator(".load text.level").nth(2).text_content())
        zero, _, ceiling = (line.bounding_box()["y"] for line in page.locator(".load line").all())
        boxes = page.locator('.load g[fill="#d75f5f"] rect').all()
        assert max(box.bounding_box()["height"] for box in boxes) / (zero - ceiling) * top == pytest.approx(
            2, abs=0.05
        )

        event = page.locator("#events tr").nth(1)
        calls = cluster.value("SELECT sum(calls) FROM waitscope_waits WHERE wait_event = 'relation'")
        assert event.locator("td").all_inner_texts()[:4:3] == ["Lock:relation", str(calls)]
        assert (
            sum(int(title.split()[0]) for title in event.locator("rect title").all_text_contents()) == calls
        )

        def first_two(section):
            """The two that were stuck waited about as long as each other."""
            return "".join(page.locator(f"#{section} tr").all_inner_texts()[1:3])

        assert re.search(r"ALTER TABLE orders.*\s+Lock:relation", first_two("queries"))
        assert "</code><script>x=1</script>" in page.inner_text("#queries")
        assert f"{chain.alter.pid} postgres@postgres" in first_two("slowest")
        pids = re.findall(r"pid (\d+)", page.inner_text("#blockers .tree"))
        assert pids == [str(session.pid) for session in (chain.holder, chain.alter, chain.reader)]
        assert "Raise waitscope.ring_size" in page.inner_text("#slowest")

        page.goto(empty.as_uri())
        assert "capture is probably off" in page.inner_text("header")
        assert page.locator("h2").count() == 6
