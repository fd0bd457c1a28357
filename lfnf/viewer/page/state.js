// The viewer's state. It is stored in the URL's fragment, so a reload or a link restores the image.

import { coalesceCalls, sleep } from "./tasks.js";

const DEFAULT_MODE = "colour";
const COMPARISON_MODES = ["wipe", "difference"];
const DEFAULT_APERTURE_FRACTION = 0.6; // of the maximum, when focusing opens a pinhole
const SAVE_INTERVAL_MS = 320; // browsers limit how often the URL may change
const PRECISION = 1000; // values are multiples of its reciprocal, so that the URL holds them exactly

export const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);

export const roundValue = (value) => Math.round(value * PRECISION) / PRECISION;

const createRange = (minimum, maximum, initial) => ({
  minimum: Math.floor(minimum * PRECISION) / PRECISION,
  maximum: Math.ceil(maximum * PRECISION) / PRECISION,
  initial: roundValue(initial),
});

export function createState(info) {
  const [rows, cols, height, width] = info.shape;
  const [far, near] = info.focusRange;
  const focusMargin = 0.1 * (near - far) + 0.01;
  const ranges = {
    row: createRange(0, rows - 1, Math.floor(rows / 2)),
    col: createRange(0, cols - 1, Math.floor(cols / 2)),
    focus: createRange(far - focusMargin, near + focusMargin, clamp(0, far, near)),
    aperture: createRange(0, Math.max(Math.hypot(rows - 1, cols - 1) / 2, 1), 0),
    zoom: createRange(1, Math.max(height, width, 64) / 16, 1),
    y: createRange(0, height, height / 2), // the image point at the centre of the viewport
    x: createRange(0, width, width / 2),
    wipe: createRange(0, 1, 0.5),
    sweep: createRange(0, 1, 0),
  };
  const defaultAperture = Math.max(DEFAULT_APERTURE_FRACTION * ranges.aperture.maximum, 1);
  const modes = [DEFAULT_MODE];
  if (info.disparityRange) modes.push("disparity");
  if (info.hasReference) modes.push(...COMPARISON_MODES);

  const values = {};
  const subscriptions = [];

  function normaliseValue(key, value) {
    if (key === "mode") return modes.includes(value) ? value : DEFAULT_MODE;
    const { minimum, maximum, initial } = ranges[key];
    return Number.isFinite(value) ? clamp(roundValue(value), minimum, maximum) : initial;
  }

  function update(changes) {
    const previousValues = { ...values };
    for (const [key, value] of Object.entries(changes)) values[key] = normaliseValue(key, value);
    const changedKeys = Object.keys(changes).filter((key) => values[key] !== previousValues[key]);
    for (const { keys, listener } of subscriptions) {
      if (changedKeys.some((key) => keys.includes(key))) listener();
    }
    if (changedKeys.length > 0) saveToUrl();
  }

  const saveToUrl = coalesceCalls(async () => {
    const entries = Object.entries(values).filter(
      ([key, value]) => value !== (key === "mode" ? DEFAULT_MODE : ranges[key].initial),
    );
    // A relative URL would resolve against the parent's in an <iframe srcdoc>.
    history.replaceState(null, "", Object.assign(new URL(location.href), { hash: new URLSearchParams(entries) }));
    await sleep(SAVE_INTERVAL_MS);
  });

  function loadFromUrl(url) {
    const parameters = new URLSearchParams(new URL(url).hash.slice(1));
    const numericEntries = Object.keys(ranges).map((key) => [key, parseFloat(parameters.get(key))]);
    update({ ...Object.fromEntries(numericEntries), mode: parameters.get("mode") });
  }

  // Calls `listener` now, and whenever the value of one of `keys` changes.
  function subscribe(keys, listener) {
    subscriptions.push({ keys, listener });
    listener();
  }

  // A reference has only the captured views, so a comparison uses the nearest one.
  function getViewPosition() {
    const { row, col, mode } = values;
    return COMPARISON_MODES.includes(mode) ? { row: Math.round(row), col: Math.round(col) } : { row, col };
  }

  loadFromUrl(location.href);
  addEventListener("hashchange", (event) => loadFromUrl(event.newURL));
  return { values, ranges, modes, defaultAperture, update, subscribe, getViewPosition };
}
