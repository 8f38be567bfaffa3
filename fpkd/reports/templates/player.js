"use strict";
// Plays the turn that was clicked, from its start to its end.
const dock = document.getElementById("player");
const video = dock.querySelector("video");
const caption = dock.querySelector("[role=status]");
let current = null; // the turn's element
let timer = 0;

function select(turn) {
  clearTimeout(timer);
  video.pause();
  for (const element of document.querySelectorAll(".current")) element.classList.remove("current");
  current = turn;
  dock.hidden = !turn?.dataset.src;
  if (!turn) return;
  turn.classList.add("current");
  document.querySelector(`.mark[href="#${turn.id}"]`)?.classList.add("current");
}

function play(turn) {
  const stops = turn === current && !video.paused && !video.error;
  select(turn);
  if (stops || !turn.dataset.src) return;
  caption.textContent = turn.querySelector(".who").textContent;
  video.hidden = false;
  if (video.getAttribute("src") === turn.dataset.src && video.readyState && !video.error) start();
  else video.src = turn.dataset.src; // it starts once its metadata has loaded
}

function start() {
  if (current?.dataset.src !== video.getAttribute("src")) return;
  video.classList.toggle("sound", !video.videoWidth);
  video.currentTime = Number(current.dataset.start);
  video.play().catch(() => {}); // a later click cuts it short, or the error event tells
  if (current.dataset.end) stopAt(Number(current.dataset.end));
}

// The browser's own timeupdate comes only four times a second, which would play into the next turn.
function stopAt(end) {
  const left = (end - video.currentTime) / video.playbackRate;
  if (left <= 0) video.pause();
  else timer = setTimeout(stopAt, Math.min(1000 * left, 100), end);
}

document.addEventListener("click", ({ target }) => {
  const mark = target.closest(".mark");
  const turn = mark ? document.getElementById(mark.hash.slice(1)) : target.closest(".turn");
  const isSelectingText = !target.closest(".mark, button") && !getSelection().isCollapsed;
  if (turn && !isSelectingText) play(turn);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && select(null));
dock.querySelector("button").addEventListener("click", () => select(null));
video.addEventListener("loadedmetadata", start);
video.addEventListener("error", () => {
  clearTimeout(timer);
  video.hidden = true;
  caption.textContent =
    `This browser can't play ${current?.dataset.file ?? "the file"}. It may not know the format, ` +
    "or the file or this page has moved.";
});
