"""Playing in a real browser against a real battle, and reviewing it."""

import http.client
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import royalegym
from websockets import InvalidStatus
from websockets.sync.client import connect

import royalelearn as rl
from royalelearn.tools import entrants
from royalelearn.tools.battle.live import Session
from royalelearn.tools.battle.server import serving
from tests.support import ROOT, command, smoke_state, wait_for

MARKUP = "<img src=x onerror=document.title=1>" if os.name != "nt" else "&lt;b&gt;"
OFFLINE = "--disable-background-networking", "--disable-component-update", "--disable-quic"
OFFLINE += ("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",)


@contextmanager
def playing(bot, folder, deck=None, speed=1.0):
    session = Session(
        entrants.entrant(bot) if isinstance(bot, str) else bot,
        deck,
        folder,
        0,
        {"rollout.executor": "inline"},
        speed,
    )
    thread = threading.Thread(target=session.run, args=(print,))
    with serving(session) as address:
        thread.start()
        try:
            yield session, address
        finally:
            session.close()
            thread.join()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def page():
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on the PATH")
    with chromium() as browser:
        page, errors = browser.new_page(viewport={"width": 1000, "height": 800}), []
        page.context.on("weberror", errors.append)
        yield page
        assert errors == []


def tile(page, x, y):
    box = page.locator("#arena").bounding_box()
    return box["x"] + (x + 0.5) / 18 * box["width"], box["y"] + (31.5 - y) / 32 * box["height"]


def tick(page):
    return int(page.get_attribute("#arena", "data-tick") or 0)


def socket_of(address, **options):
    options.setdefault("origin", address.rstrip("/"))
    return connect(address.replace("http", "ws") + "socket", proxy=None, **options)


@pytest.mark.slow
def test_a_whole_battle_is_played_by_mouse_and_keyboard_saved_and_reviewed(page, tmp_path):
    rl.save(smoke_state(2), tmp_path / MARKUP)
    with playing(str(tmp_path / MARKUP), tmp_path / "battles", "hog-cycle", speed=8) as (
        _,
        address,
    ):
        page.goto(address)
        wait_for(lambda: tick(page) > 100)
        assert page.text_content("#enemy-name").endswith(MARKUP)
        page.locator(".card").first.hover()
        page.mouse.down()
        page.mouse.move(*tile(page, 14, 2))
        page.mouse.up()
        turn = 0
        while page.is_hidden("#banner"):
            turn += 1
            page.keyboard.press(str(1 + turn % 4)) if turn % 3 else page.locator(".card").nth(
                turn % 4
            ).click()
            page.mouse.click(*tile(page, 3, 13))
        assert re.match("You (won|lost)|A draw", page.text_content("#headline"))
        assert page.text_content("#tally").count("1") == 1
        with page.context.expect_page() as opened:
            page.click("#review")
        review = opened.value
        review.click("#curve")
        assert tick(review) > 100 and MARKUP in review.text_content("#title")
        assert re.fullmatch(r"\d+%", review.text_content("#chance"))
        with review.expect_download() as download:
            review.click("#save")
        download.value.save_as(tmp_path / "saved.html")
        assert page.title() == review.title() == "royalelearn battle"

    trace = royalegym.load_trace(tmp_path / "battles/battle-0001.msgpack")
    assert royalegym.verify_trace(trace, royalegym.RustEngine()) == [] and trace.result.winner >= 0
    taps = [(c.x // 18000, c.y // 18000) for s in trace.steps for c in s.commands if c.team == 0]
    assert taps[0] == (14, 2) and set(taps[1:]) == {(3, 13)} and len(taps) > 5
    for saved in ("saved.html", "battles/battle-0001.html"):
        page.goto((tmp_path / saved).as_uri())
        page.fill("#time", "40")
        assert tick(page) == 200 and page.locator(".card").count() == 4


@pytest.mark.slow
def test_an_illegal_tap_is_refused_and_a_reload_returns_to_the_paused_battle(page, tmp_path):
    page.set_viewport_size({"width": 375, "height": 667})
    with playing("noop", tmp_path, "miner-poison", speed=4) as (session, address):
        page.goto(address)
        wait_for(lambda: tick(page) > 300)
        names = page.locator(".card span").all_text_contents()
        troop = next(at for at, name in enumerate(names) if name not in ("Miner", "Poison"))
        page.locator(".card").nth(troop).click()
        page.mouse.click(*tile(page, 9, 25))
        page.get_by_text(f"{names[troop]} cannot go there.").wait_for()
        assert page.get_attribute("#arena", "data-pending") == "0"
        assert page.evaluate("[scrollX, scrollY, document.body.scrollWidth]") == [0, 0, 375]

        page.reload()
        page.get_by_role("heading", name="Paused").wait_for()
        stopped = wait_for(lambda: tick(page))
        page.wait_for_timeout(300)
        assert 300 < stopped <= tick(page) <= stopped + 1
        assert page.locator(".card span").all_text_contents() == names
        page.keyboard.press(" ")
        wait_for(lambda: tick(page) > stopped + 5)
        page.click("#slow")
        page.select_option("#deck", "golem")
        page.click("#restart")
        wait_for(lambda: tick(page) < 100)
        assert (session.speed, session.deck) == (0.5, "golem")
        assert not set(page.locator(".card span").all_text_contents()) & set(names)


def test_the_server_answers_only_its_own_page_under_its_own_name(tmp_path):
    with playing("noop", tmp_path) as (_, address):
        port = urlsplit(address).port

        def status(path, **headers):
            client = http.client.HTTPConnection("127.0.0.1", port)
            client.request("GET", path, headers=headers)
            return client.getresponse().status

        assert status("/") == status("/live.js") == status("/", Host=f"localhost:{port}") == 200
        assert status("/", Host=f"evil.example:{port}") == 403
        assert status("/", Origin="http://evil.example") == 403
        assert status("/../page.py") == status("/review") == 404
        for origin in ("http://evil.example", f"http://127.0.0.1:{port + 1}", None):
            with pytest.raises(InvalidStatus, match="403"), socket_of(address, origin=origin):
                pass


def test_the_bots_hand_never_reaches_the_page_and_abilities_and_costs_work(tmp_path):
    with (
        playing("noop", tmp_path, "queen-hogs", speed=30) as (session, address),
        socket_of(address) as tab,
    ):
        heard, known = [], {}

        def until(condition):
            while not condition():
                heard.append(tab.recv(30))
                known.update(json.loads(heard[-1]))

        def cycle():
            own = known.get("frame", {}).get("own")
            if own and own["elixir"] > 9 and not known["pending"]:
                names = [name for name, _ in own["cards"]]
                tab.send(
                    json.dumps(
                        {"tap": [names.index("Archer Queen") if "Archer Queen" in names else 0, 40]}
                    )
                )
            return own and any(
                unit[5] == "Archer Queen" and not unit[9] for unit in known["frame"]["units"]
            )

        tab.send(json.dumps({"tap": [9, -1]}))
        until(cycle)
        tab.send(json.dumps({"speed": 1}))
        until(lambda: known["speed"] == 1)
        tab.send(json.dumps({"tap": [4, 0]}))
        until(lambda: [4, 0] in [[option, 0] for option, _ in known["pending"]])
        theirs = set(session.bot.decks[0].cards) - {"Cannon"}
        assert not any(card in text for card in theirs for text in heard)


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT")
def test_the_command_prints_its_address_and_ends_cleanly_on_ctrl_c_with_a_tab_open(tmp_path):
    words = command("play", "--run", "scripted:tactician", "--opponent", "human", "--no-browser")
    with subprocess.Popen(
        words,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            with socket_of(process.stdout.readline().split()[-1]) as tab:
                while "frame" not in json.loads(tab.recv(30)):
                    pass
                process.send_signal(signal.SIGINT)
                assert process.wait(20) == 0
        finally:
            process.kill()
        assert process.stdout.read() == "Ctrl-C ends it.\nYou won 0, drew 0 and lost 0.\n"


def data_of(path):
    return json.loads(re.search(r'json">(.*?)</script>', path.read_text(encoding="utf-8"))[1])


@pytest.mark.slow
def test_losses_and_a_runs_battles_open_in_reviews_and_a_bot_of_1_0_has_no_curve(
    invoke, run, tmp_path
):
    invoke("export", "--run", run)
    shutil.unpack_archive(ROOT / "tests/stored/format-1.zip", tmp_path / "old")
    for bot, has_curve in (("bot", True), ("old/bots/overlap", False)):
        printed = invoke(
            "eval", bot, "tactician", "--games=2", "--losses", "--set=rollout.executor=inline"
        )
        words = shlex.split(printed.splitlines()[-1])
        invoke(*words[words.index("review") :])
        data = data_of(tmp_path / "review.html")
        assert (data["score"], data["players"][0]) == (0, bot)
        for thought in data["thoughts"]:
            assert thought["wait"] + sum(thought["options"]) == pytest.approx(1, abs=0.01)
        assert {"chance" in thought for thought in data["thoughts"]} == {has_curve}
    invoke("review", "--run", run, "--episode", 1)
    assert data_of(tmp_path / "review.html")["players"][0] == "live"


def test_the_report_tells_wins_from_losses_and_has_no_empty_chart_before_a_gate(invoke, tmp_path):
    words = "--profile=smoke", "--set=rollout.executor=inline", "--set=rollout.max_decisions=200"
    invoke("train", *words, "--set=ladder.candidate_every_env_steps=0", "--until-iterations=1")
    invoke("report", "--run", *(tmp_path / "runs").iterdir())
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(title in text for title in ("Tower damage taken", "elixir wasted", "left unplayed"))
    assert not any(f"<h3>{title}" in text for title in ("Rating", "Head to head", "Leaderboard"))
