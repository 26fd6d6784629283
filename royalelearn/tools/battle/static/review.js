// Reviewing. The whole battle is in the page, with what a bot made of each choice.
"use strict";

const untouched = `<!doctype html>\n${document.documentElement.outerHTML}`;
const { players, decks, score, bot, grid, frames, thoughts, swings } = JSON.parse($("data").textContent);
const TICK_MS = 50, firstTick = frames[0].tick, lastTick = frames.at(-1).tick;
const curve = thoughts.filter((thought) => "chance" in thought);
const percent = (share) => `${Math.round(100 * share)}%`;
const across = (tick) => (tick - firstTick) / (lastTick - firstTick);
let picked = null, playing = null;

/** The bot's choice at the decision that this frame is in, or nothing if it had none. */
function thoughtAt(tick) {
  const thought = thoughts.findLast((each) => each.tick <= tick);
  return thought && tick - thought.tick < 10 ? thought : null;
}

function drawHeat(pen, cells) {
  const [width, height] = [WIDTH / grid[0], HEIGHT / grid[1]];
  for (const [cell, share] of cells) {
    const place = bot.side ? grid[0] * grid[1] - 1 - cell : cell; // the top side sees it turned round
    const colour = `rgb(255 213 74 / ${0.1 + 0.008 * share})`;
    box(pen, colour, (place % grid[0]) * width, Math.floor(place / grid[0]) * height, width, height);
  }
}

function drawCurve(tick) {
  const width = $("curve").clientWidth, height = $("curve").clientHeight, pen = penOf($("curve"), width, height);
  const x = (at) => across(at) * width;
  pen.fillStyle = "#ffd54a30";
  for (const { start, end } of swings) pen.fillRect(x(start), 0, x(end) - x(start), height);
  pen.fillStyle = "#fff3";
  pen.fillRect(0, height / 2, width, 1);
  pen.beginPath();
  for (const each of curve) pen.lineTo(x(each.tick), (1 - each.chance) * height);
  Object.assign(pen, { strokeStyle: bot.side ? "#ff6b6b" : "#5aa9ff", lineWidth: 2, lineJoin: "round" });
  pen.stroke();
  pen.fillStyle = "#fff";
  pen.fillRect(x(tick) - 1, 0, 2, height);
  $("chance").textContent = percent((curve.findLast((each) => each.tick <= tick) ?? curve[0]).chance);
}

function showOptions(thought, marked) {
  $("waiting").textContent = thought ? `${percent(1 - thought.wait)} to play now` : "it could only wait";
  if (!thought) return $("options").replaceChildren();
  const frame = frames.findLast((each) => each.tick <= thought.tick);
  const hand = bot.side ? frame.other : frame.own, total = thought.options.reduce((a, b) => a + b) || 1;
  const names = [...hand.cards.map(([name]) => name), ...hand.buttons.map(([name]) => `${name}'s ability`)];
  const rows = names.slice(0, thought.options.length).map((name, option) => {
    const share = percent(thought.options[option] / total);
    const row = element("button", option === marked ? "chosen" : "", element("span", "", name), share);
    row.style.setProperty("--share", share);
    row.onclick = () => {
      picked = option;
      draw();
    };
    return row;
  });
  $("options").replaceChildren(...rows);
}

function draw() {
  const frame = frames[$("time").value], thought = thoughtAt(frame.tick);
  const marked = picked ?? thought?.options.indexOf(Math.max(...thought.options));
  drawArena(frame, (pen) => thought && drawHeat(pen, thought.heat[marked] ?? []));
  drawPanels(frame);
  if (curve.length) drawCurve(frame.tick);
  showOptions(thought, marked);
  $("arena").dataset.tick = frame.tick;
}

function goTo(index) {
  $("time").value = index;
  picked = null;
  draw();
}

function goToTick(tick) {
  goTo(frames.findLastIndex((frame) => frame.tick <= tick));
}

function togglePlaying() {
  const next = () => (Number($("time").value) < frames.length - 1 ? goTo(Number($("time").value) + 1) : togglePlaying());
  playing = playing ? clearInterval(playing) : setInterval(next, TICK_MS * (frames[1].tick - firstTick));
  $("play").textContent = playing ? "Pause" : "Play";
}

const crowns = frames.at(-1).crowns, verb = score === 0.5 ? "drew with" : score ? "beat" : "lost to";
$("title").append(element("span", "own", players[0]), ` ${verb} `, element("span", "enemy", players[1]), `, ${crowns.join(" to ")}`);
$("enemy-name").textContent = players[1];
$("decks").textContent = [...players.map((name, side) => `${name}: ${decks[side].join(", ")}`), bot ? `The thoughts are those of ${bot.name}.` : ""].join("\n");
$("chances").hidden = !curve.length;
$("thoughts").hidden = !thoughts.length;
for (const { start, change } of swings) {
  const text = `${minutes((start * TICK_MS) / 1000)} in, ${change > 0 ? "+" : "−"}${percent(Math.abs(change))}`;
  $("swings").append(Object.assign(element("button", "", text), { onclick: () => goToTick(start) }));
}
$("time").max = frames.length - 1;
$("time").oninput = () => goTo($("time").value);
$("play").onclick = togglePlaying;
$("curve").onclick = ({ offsetX }) => goToTick(firstTick + (offsetX / $("curve").clientWidth) * (lastTick - firstTick));
$("save").onclick = () => {
  const href = URL.createObjectURL(new Blob([untouched], { type: "text/html" }));
  Object.assign(element("a", ""), { href, download: "review.html" }).click();
};
onresize = draw;
draw();
