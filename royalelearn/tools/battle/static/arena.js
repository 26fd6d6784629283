// Drawing a frame. Positions are in tiles, with y counted up from the own back wall.
"use strict";

const WIDTH = 18, HEIGHT = 32, SIDES = ["#2f7fe0", "#e04444"], CHOSEN = "#ffd54a";
const $ = (id) => document.getElementById(id);

/** An element whose children are other elements or plain text. Names never become markup. */
function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children);
  return made;
}

/** A canvas's pen, cleared and scaled so that the canvas is `width` by `height` units. */
function penOf(canvas, width, height) {
  const [w, h] = [canvas.clientWidth, canvas.clientHeight].map((n) => Math.round(n * devicePixelRatio));
  if (canvas.width !== w || canvas.height !== h) Object.assign(canvas, { width: w, height: h });
  const pen = canvas.getContext("2d");
  pen.setTransform(w / width, 0, 0, h / height, 0, 0);
  pen.clearRect(0, 0, width, height);
  return pen;
}

function box(pen, colour, x, y, width, height) {
  pen.fillStyle = colour;
  pen.fillRect(x, HEIGHT - y - height, width, height);
}

function disc(pen, fill, x, y, radius, outline) {
  pen.beginPath();
  pen.arc(x, HEIGHT - y, radius, 0, 2 * Math.PI);
  pen.fillStyle = fill;
  pen.fill();
  if (outline) {
    Object.assign(pen, { strokeStyle: outline, lineWidth: 0.1 });
    pen.stroke();
  }
}

function label(pen, text, x, y, size) {
  pen.save();
  pen.translate(x, HEIGHT - y);
  pen.scale(size / 20, size / 20); // browsers round tiny fonts, so text is drawn large and shrunk
  Object.assign(pen, { font: "600 20px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
  Object.assign(pen, { fillStyle: "#fff", strokeStyle: "#000a", lineWidth: 4, lineJoin: "round" });
  pen.strokeText(text, 0, 0);
  pen.fillText(text, 0, 0);
  pen.restore();
}

function drawGround(pen) {
  box(pen, "#4d8a4a", 0, 0, WIDTH, HEIGHT);
  for (let y = 0; y < HEIGHT; y++) {
    for (let x = y % 2; x < WIDTH; x += 2) box(pen, "#529150", x, y, 1, 1);
  }
  box(pen, "#3d8fb8", 0, 15, WIDTH, 2);
  for (const x of [2.5, 13.5]) box(pen, "#a98457", x, 14.8, 2, 2.4);
}

function drawUnit(pen, [side, x, y, size, kind, , health, full, flies, faint]) {
  const isTower = kind === "king" || kind === "tower";
  const radius = isTower ? size + 0.3 : Math.max(0.32, size);
  pen.globalAlpha = faint ? 0.5 : 1;
  if (flies) disc(pen, "#0004", x, y - 0.45, radius);
  if (kind === "troop") disc(pen, SIDES[side], x, y, radius, flies ? "#fff" : "#0008");
  else box(pen, SIDES[side], x - radius, y - radius, 2 * radius, 2 * radius);
  pen.globalAlpha = 1;
  box(pen, "#000b", x - radius, y + radius + 0.08, 2 * radius, 0.2);
  box(pen, "#b6f26b", x - radius, y + radius + 0.08, 2 * radius * Math.min(1, health / full), 0.2);
  if (isTower) label(pen, health, x, y, 0.8);
}

/** A crowd of one kind has one name, since more would hide it. */
function drawNames(pen, units) {
  const named = [];
  for (const [side, x, y, size, , name] of units) {
    const isNamed = named.some((n) => n.name === name && n.side === side && Math.hypot(n.x - x, n.y - y) < 3);
    if (!name || isNamed) continue;
    named.push({ side, x, y, name });
    label(pen, name, Math.min(WIDTH - 1.5, Math.max(1.5, x)), y - Math.max(0.32, size) - 0.3, 0.6);
  }
}

/** `underneath` draws on the ground, below the units. */
function drawArena(frame, underneath) {
  const pen = penOf($("arena"), WIDTH, HEIGHT);
  drawGround(pen);
  underneath(pen);
  for (const [side, x, y, radius] of frame.spells) disc(pen, SIDES[side] + "44", x, y, radius || 0.5, SIDES[side]);
  for (const unit of frame.units.toSorted((a, b) => a[8] - b[8])) drawUnit(pen, unit);
  for (const [side, x, y] of frame.shots) disc(pen, "#fff3b0", x, y, 0.17, SIDES[side]);
  drawNames(pen, [...frame.units, ...frame.spells.map(([side, x, y, , name]) => [side, x, y, 0, "", name])]);
  return pen;
}

function minutes(seconds) {
  return `${Math.floor(seconds / 60)}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
}

const cards = [0, 1, 2, 3].map(() => element("button", "card", element("b", ""), element("span", "")));
$("hand").replaceChildren($("next"), ...cards); // a saved review has the last ones in it

/** The clock, the crowns, and the hand and bar at the bottom. */
function drawPanels(frame) {
  const { elixir, next } = frame.own;
  const rate = frame.rate > 1 ? ` ×${frame.rate}` : "";
  $("clock").textContent = (frame.overtime ? "+" : "") + minutes(Math.ceil(frame.seconds)) + rate;
  [$("own-crowns").textContent, $("enemy-crowns").textContent] = frame.crowns;
  frame.own.cards.forEach(([name, cost], slot) => {
    cards[slot].children[0].textContent = cost < 0 ? "" : cost;
    cards[slot].children[1].textContent = name;
    cards[slot].classList.toggle("dear", cost > elixir);
  });
  $("next").lastElementChild.textContent = next;
  $("elixir").children[0].style.width = `${10 * elixir}%`;
  $("elixir").children[1].textContent = Math.floor(elixir);
}
