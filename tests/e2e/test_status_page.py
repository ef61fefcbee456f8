"""The status page in Chromium, from `run` and from the status function."""

import json

import pytest

from harness.browser import Browser
from harness.lambda_api import Lambda
from harness.served import Served
from servers import wait_until

TAG = "</script><img src=x onerror=alert(1)>{script}"


@pytest.fixture
def browser(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("browser")) as browser:
        yield browser
        assert browser.complaints == []


def request(path="/", method="GET", **query):
    return {"rawPath": path, "queryStringParameters": query, "requestContext": {"http": {"method": method}}}


def test_the_page_shows_a_run_pauses_it_and_notices_its_end(db, pipe, browser):
    db(f'CREATE TABLE "{TAG}" (id int PRIMARY KEY)', 'CREATE TABLE "<b>" (id int)')
    served = Served(pipe)
    served.wait_until("healthy")
    browser.open(served.url)
    assert browser.texts("#state") == ["healthy"]
    assert browser.texts("#tables .name") == ["public.<b>", f"public.{TAG}", "public.t"]
    assert browser.texts("img, b") == []

    db(f'INSERT INTO "{TAG}" VALUES (1), (2), (3)')
    wait_until(lambda: browser.texts("#figures .figure")[2] == "3", "the page refreshes")
    assert browser.texts("#throughput-chart .changes") and browser.texts("#lag-chart .point")
    fetched = browser.evaluate("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert set(fetched) == {f"{served.url}status.json"}

    browser.evaluate("document.getElementById('pause').click()")
    wait_until(lambda: browser.texts("#state, #pause") == ["Resume", "paused"], "it shows the pause")
    assert pipe.run("status")["paused"]
    served.stop()
    browser.evaluate("refresh()")
    assert browser.texts("#state") == ["unknown"]


def test_a_page_of_another_origin_cannot_pause_a_run(db, pipe, browser):
    served = Served(pipe)
    served.wait_until("healthy")
    browser.open(f"http://rebound.test:{served.port}/")
    assert browser.evaluate("fetch('/pause', {method: 'POST'}).then(reply => reply.status)") == 403
    browser.evaluate(f"fetch('{served.url}pause', {{method: 'POST', mode: 'no-cors'}}).then(() => 0)")
    assert not served.status()["paused"]


def test_the_function_shows_a_load_and_an_error_with_only_the_checkpoint(db, cloud, tidegate, proxy, browser, tmp_path):
    db("INSERT INTO t SELECT generate_series(1, 10000)", "ANALYZE t")
    cloud = cloud.but(id="shop")
    cloud.drain(max_rows_per_second=100, window="5s")
    error = cloud.refused(source=db.url("postgres:hunter2")).removeprefix("error: ")
    proxy.requests.clear()
    with Lambda(tidegate.but(cloud.environment, checkpoint=cloud.options["checkpoint"]), "status") as function:
        page = function.invoke(request(pipeline="shop"))
        figures = function.invoke(request("/status.json", pipeline="shop"))
        others = [request(), request("/pause", "POST"), request("/x"), request(pipeline="<b>")]
        assert [function.invoke(other)["statusCode"] for other in others] == [503, 405, 404, 400]
    assert {r.target.partition(".")[2] for r in proxy.requests} == {"GetItem", "Query"}
    assert json.loads(figures["body"])["health"]["state"] == "failing"
    assert "hunter2" not in page["body"] and "postgres:postgres" not in page["body"]

    (tmp_path / "page.html").write_text(page["body"])
    browser.open((tmp_path / "page.html").as_uri())
    assert browser.texts("#state") == ["failing"] and error in browser.texts("#errors li")[0]
    assert "of about 10,000 rows" in browser.texts("#tables tr")[0] and len(browser.texts("progress")) == 1
    assert browser.evaluate("document.getElementById('pause').hidden") and browser.texts("#lag-chart .failure")
