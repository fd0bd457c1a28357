// The keyboard's shortcuts, and the animations of a held arrow key and of a sweep.

import { getElement } from "./dom.js";
import { clamp } from "./state.js";

const SWEEP_PERIOD_SECONDS = 5;
const KEY_TRAVERSAL_SECONDS = 1.5; // for a held arrow key to cross the grid
const MAX_TIME_STEP_SECONDS = 0.1; // so that a stalled animation frame causes no jump
const GRID_KEYS = ["row", "col"];
const ARROWS = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [1, -1], ArrowRight: [1, 1] }; // axis and sign
const ZOOM_FACTORS = { "+": 1.25, "=": 1.25, "-": 0.8 };
const BUTTON_SHORTCUTS = { " ": "sweep", 0: "fit", s: "save", S: "save" };

export function bindKeys(info, { values, update, subscribe }, viewport) {
  const [rows, cols] = info.shape;
  const pressedArrows = new Set();
  let isGliding = false; // once a pressed arrow repeats
  let isFocusFromKeyboard = false;
  let lastFrameTime; // undefined while no animation runs

  // Sets the arrow's coordinate to getValue(its value, the sign of its change, its number of views).
  function moveAlongArrow(arrowKey, getValue) {
    const [axis, screenSign] = ARROWS[arrowKey];
    const key = GRID_KEYS[axis];
    update({ sweep: 0, [key]: getValue(values[key], screenSign * info.axisDirections[axis], info.shape[axis]) });
  }

  function advanceAnimation(frameTime) {
    const elapsedSeconds = clamp((frameTime - lastFrameTime) / 1000, 0, MAX_TIME_STEP_SECONDS);
    if (values.sweep) {
      const angle = (2 * Math.PI * frameTime) / 1000 / SWEEP_PERIOD_SECONDS;
      update({ row: ((rows - 1) * (1 + Math.sin(angle))) / 2, col: ((cols - 1) * (1 + Math.cos(angle))) / 2 });
    }
    const fraction = elapsedSeconds / KEY_TRAVERSAL_SECONDS;
    for (const key of isGliding ? pressedArrows : []) {
      moveAlongArrow(key, (value, sign, viewCount) => value + sign * fraction * (viewCount - 1));
    }
    lastFrameTime = values.sweep || isGliding ? frameTime : undefined;
    if (lastFrameTime !== undefined) requestAnimationFrame(advanceAnimation);
  }

  function startAnimation() {
    if (lastFrameTime !== undefined) return;
    lastFrameTime = performance.now();
    requestAnimationFrame(advanceAnimation);
  }

  const roundViewpoint = () => update({ row: Math.round(values.row), col: Math.round(values.col) });

  function pressArrow({ key, repeat }) {
    pressedArrows.add(key);
    isGliding ||= repeat;
    if (isGliding) return startAnimation();
    moveAlongArrow(key, (value, sign) => sign * (Math.floor(sign * value) + 1));
    roundViewpoint();
  }

  function releaseArrows(keys) {
    for (const key of keys) pressedArrows.delete(key);
    if (!isGliding || pressedArrows.size > 0) return;
    isGliding = false;
    roundViewpoint();
  }

  // A slider keeps its arrows. A button keeps Space only for a user who has tabbed to it.
  function isHandledByTarget({ key, target }) {
    if (key in ARROWS) return target.matches("input");
    return key === " " && isFocusFromKeyboard && target.matches("button, summary");
  }

  addEventListener("keydown", (event) => {
    const { key } = event;
    isFocusFromKeyboard ||= key === "Tab";
    if (isHandledByTarget(event) || event.ctrlKey || event.metaKey || event.altKey) return;
    if (key in ZOOM_FACTORS) viewport.zoomAboutCentre(ZOOM_FACTORS[key]);
    else if (key in ARROWS) pressArrow(event);
    else if (!(key in BUTTON_SHORTCUTS)) return;
    else if (!event.repeat) getElement(BUTTON_SHORTCUTS[key]).click();
    event.preventDefault();
  });
  addEventListener("keyup", (event) => {
    isFocusFromKeyboard ||= event.key === "Tab"; // its keydown may have been outside the page
    if (event.key === " " && !isHandledByTarget(event)) event.preventDefault(); // or Firefox clicks the button
    releaseArrows([event.key]);
  });
  addEventListener("pointerdown", () => (isFocusFromKeyboard = false));
  addEventListener("blur", () => releaseArrows([...pressedArrows]));
  subscribe(["sweep"], startAnimation);
}
