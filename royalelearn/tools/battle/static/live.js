// Playing. The server holds the battle: this shows its news, and sends it taps.
"use strict";

const CELLS = WIDTH * HEIGHT, SLOTS = 4, NOTICE_MS = 2000;
const socket = new WebSocket(`ws://${location.host}/socket`);
const ask = (request) => socket.readyState === WebSocket.OPEN && socket.send(JSON.stringify(request));

const known = { pending: [], speed: 1 };
let chosen = null, hovered = null, legal = "", noticeTimer, isDue = false;

const abilities = [0, 1, 2].map((number) => {
  const button = element("button", "");
  button.onclick = () => ask({ tap: [SLOTS + number, 0] });
  return button;
});
$("abilities").append(...abilities);

/** `place` counts the cells of each card in turn, and then the buttons. */
const isLegal = (place) => (legal.charCodeAt(place >> 3) >> (7 - (place & 7))) & 1;
const centre = (cell) => [(cell % WIDTH) + 0.5, Math.floor(cell / WIDTH) + 0.5];

function notify(text) {
  $("notice").textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => ($("notice").textContent = ""), NOTICE_MS);
}

function shadeIllegal(pen) {
  for (let cell = 0; chosen !== null && cell < CELLS; cell++) {
    if (!isLegal(chosen * CELLS + cell)) box(pen, "#30000066", cell % WIDTH, Math.floor(cell / WIDTH), 1, 1);
  }
}

function draw() {
  isDue = false;
  const { frame, pending } = known;
  if (!frame) return;
  const pen = drawArena(frame, shadeIllegal);
  for (const [slot, cell] of pending.filter(([option]) => option < SLOTS)) {
    disc(pen, SIDES[0] + "88", ...centre(cell), 0.6, CHOSEN);
    label(pen, frame.own.cards[slot][0], ...centre(cell), 0.6);
  }
  if (chosen !== null && hovered !== null) disc(pen, "#fff4", ...centre(hovered), 0.6, CHOSEN);
  drawPanels(frame);
  cards.forEach((card, slot) => card.classList.toggle("chosen", slot === chosen));
  abilities.forEach((button, number) => {
    const [name, cost] = frame.own.buttons[number] ?? [];
    button.hidden = cost === undefined;
    button.textContent = `${"QWE"[number]}: ${name} (${cost})`;
    button.classList.toggle("unready", cost > frame.own.elixir || !isLegal(SLOTS * CELLS + number));
  });
  Object.assign($("arena").dataset, { tick: frame.tick, pending: pending.length });
}

function drawSoon() {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
}

function showBanner() {
  const { result, paused, gone } = known;
  $("banner").hidden = !(result || paused || gone);
  $("headline").textContent = gone ?? result?.text ?? "Paused";
  $("detail").textContent = result?.saved ?? "";
  $("go-on").textContent = result ? "Play again" : "Go on";
  $("go-on").hidden = Boolean(gone);
  $("review").hidden = !result?.saved || Boolean(gone);
  $("pause").textContent = paused ? "Go on" : "Pause";
  $("slow").setAttribute("aria-pressed", known.speed < 1);
}

socket.onmessage = (event) => {
  const news = JSON.parse(event.data), deckBefore = known.deck;
  Object.assign(known, news);
  if (news.replaced) known.gone = "The battle is open in another tab.";
  if (news.legal) legal = atob(news.legal);
  if ("notice" in news) notify(news.notice);
  if (news.bot) $("enemy-name").textContent = $("enemy-name").title = news.bot;
  if (news.decks) $("deck").replaceChildren(...news.decks.map((name) => new Option(name)));
  if (news.decks || known.deck !== deckBefore) $("deck").value = known.deck;
  if (news.tally) $("tally").textContent = "You have won {}, drawn {} and lost {}.".replace(/{}/g, () => news.tally.shift());
  if (!news.frame || news.decks) showBanner();
  drawSoon();
};
socket.onclose = () => {
  known.gone ??= "The battle's program has stopped.";
  showBanner();
};

function choose(slot) {
  const [name, cost] = known.frame?.own.cards[slot] ?? [];
  const short = cost - known.frame?.own.elixir;
  if (short > 0) notify(`${name} needs ${short.toFixed(1)} more elixir.`);
  chosen = slot;
  drawSoon();
}

function cellAt({ clientX, clientY }) {
  const { left, bottom, width, height } = $("arena").getBoundingClientRect();
  const x = Math.floor(((clientX - left) / width) * WIDTH), y = Math.floor(((bottom - clientY) / height) * HEIGHT);
  return x >= 0 && x < WIDTH && y >= 0 && y < HEIGHT ? y * WIDTH + x : null;
}

// A drag ends over the arena just as a click on it does, so one handler serves both.
cards.forEach((card, slot) => (card.onpointerdown = () => choose(slot)));
document.onpointermove = (event) => {
  hovered = cellAt(event);
  drawSoon();
};
document.onpointerup = (event) => {
  const cell = cellAt(event);
  if (cell === null || !$("banner").hidden) return;
  if (chosen === null) return notify("Pick a card first.");
  ask({ tap: [chosen, cell] });
  if (isLegal(chosen * CELLS + cell) && !cards[chosen].classList.contains("dear")) {
    known.pending.push([chosen, cell]);
    chosen = null;
  }
  drawSoon();
};
document.onkeydown = (event) => {
  if (event.target === $("deck") || event.ctrlKey || event.metaKey || event.altKey) return;
  const slot = ["Digit1", "Digit2", "Digit3", "Digit4"].indexOf(event.code.replace("Numpad", "Digit"));
  if (slot >= 0) choose(slot);
  abilities[["q", "w", "e"].indexOf(event.key.toLowerCase())]?.click();
  if (event.key === "Escape") chosen = null;
  if (event.key === " ") {
    event.preventDefault();
    document.activeElement.blur();
    $("pause").click();
  }
};

const restart = () => ask({ restart: $("deck").value });
$("pause").onclick = () => ask({ paused: !known.paused });
$("slow").onclick = () => ask({ speed: known.speed < 1 ? 1 : 0.5 });
$("restart").onclick = restart;
$("deck").onchange = () => {
  $("deck").blur();
  notify("Restart to play with that deck.");
};
$("go-on").onclick = () => (known.result ? restart() : ask({ paused: false }));
onresize = drawSoon;
