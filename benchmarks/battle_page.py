"""The battle page in Chromium: states drawn a second in a swarm battle, and the delay of a tap.

python -m benchmarks.battle_page BOT
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from royalelearn.tools import entrants
from tests.test_battle_page import chromium, playing, tick, tile

SWARM = "Skeleton Army, Minion Horde, Goblin Gang, Bats, Barbarians, Witch, Tombstone, Graveyard"
WATCH = """() => {
  const arena = document.getElementById("arena");
  Object.assign(window, { drawn: new Set(), delays: [], most: 0 });
  let tapped = null;
  addEventListener("pointerup", (event) => (tapped = event.timeStamp), true);
  new MutationObserver(() => {
    drawn.add(arena.dataset.tick);
    most = Math.max(most, known.frame.units.length);
    if (tapped === null || arena.dataset.pending === "0") return;
    const since = tapped;
    tapped = null;
    // The next frame begins once this one is on the screen.
    requestAnimationFrame(() => delays.push(performance.now() - since));
  }).observe(arena, { attributes: true });
}"""


def measure(bot, seconds):
    bot = entrants.holding(entrants.entrant(bot), SWARM)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        page = browser.new_page(viewport={"width": 1000, "height": 800})
        with playing(bot, Path(folder), SWARM) as (session, address):
            page.goto(address)
            session.speed = 20
            while tick(page) < 300:
                page.wait_for_timeout(20)
            session.speed = 1
            page.wait_for_timeout(300)
            page.evaluate(WATCH)
            began, turn = page.evaluate("performance.now()"), 0
            while (elapsed := page.evaluate("performance.now()") - began) < 1000 * seconds:
                turn += 1
                if "dear" not in page.locator(".card").nth(turn % 4).get_attribute("class"):
                    page.keyboard.press(str(1 + turn % 4))
                    page.mouse.click(*tile(page, 3 + 11 * (turn % 2), 9))
                page.wait_for_timeout(700)
            states, delays, most = page.evaluate("[drawn.size, delays, most]")
            print(f"{1000 * states / elapsed:.1f} states a second, with up to {most} units")
            print(
                f"{len(delays)} taps: median {np.median(delays):.0f} ms, longest {max(delays):.0f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bot")
    parser.add_argument("--seconds", type=float, default=40)
    options = parser.parse_args()
    measure(options.bot, options.seconds)
