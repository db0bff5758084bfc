"""Who may see what."""

import shutil

import pytest

from sparring.live.guard import SECRET_HEADER

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH"),
]


def test_the_champion_is_the_opponent_once_the_secret_is_in(tab, site, press):
    tab.goto(site.url)
    tab.get_by_text("Bots need the server's secret").wait_for()
    assert tab.get_by_label("Opponent").input_value() == "nobody"
    press(tab, "Enter it")
    tab.locator("dialog input").fill(site.secret)
    tab.keyboard.press("Enter")
    tab.get_by_text("Bots need the server's secret").wait_for(state="hidden")
    assert tab.get_by_label("Opponent").input_value() == "champion"


def test_the_secret_is_asked_for_and_a_foreign_page_gets_nothing(tab, site):
    tab.goto(f"{site.url}/#/runs")
    for title, secret in (
        ("This server has a secret", "wrong"),
        ("is not the secret", site.secret),
    ):
        tab.get_by_text(title).wait_for()
        tab.locator("dialog input").fill(secret)
        tab.keyboard.press("Enter")
    tab.get_by_role("heading", name="Runs").wait_for()

    reads = "rooms", "agents", "replays", "runs", "runs/a", "shows/a/0"
    others = ("POST", "shows"), ("DELETE", "shows/a"), ("POST", "rooms/a/replay")
    foreign = {SECRET_HEADER: site.secret, "Origin": "http://localhost:1"}
    for method, path in (*(("GET", path) for path in reads), *others):
        for headers, status in (({}, 401), (foreign, 403)):
            reply = tab.request.fetch(f"{site.url}/page/{path}", method=method, headers=headers)
            assert reply.status == status, path

    body = {"playerName": "a", "roomName": "r", "mapType": "default"}
    ours, theirs = (tab.request.post(f"{site.url}/api/createGame", data=body).json() for _ in "ab")
    look = """([room, token]) => new Promise((resolve) => {
      const socket = new WebSocket(`ws://${location.host}/page/rooms/${room}/screen`);
      socket.onopen = () => socket.send(token);
      socket.onmessage = ({ data }) => resolve(JSON.parse(data));
    })"""
    assert "backdrop" in tab.evaluate(look, [ours["roomId"], ours["playerToken"]])
    assert "not authorized" in tab.evaluate(look, [theirs["roomId"], ours["playerToken"]])["error"]

    # The same server by another name is another origin.
    tab.goto(site.url.replace("127.0.0.1", "localhost") + "/health")
    read = "([url, headers]) => fetch(url, {headers}).then(() => 'read', () => 'refused')"
    assert tab.evaluate(read, [f"{site.url}/api/maps", {}]) == "read"
    assert tab.evaluate(read, [f"{site.url}/page/runs", {SECRET_HEADER: site.secret}]) == "refused"
