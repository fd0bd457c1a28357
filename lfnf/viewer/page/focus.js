// Focusing on a pixel: the disparity of the surface that it shows.

import { getPeak } from "./images.js";
import { roundUpShrink } from "./resolution.js";
import { clamp } from "./state.js";

const MAX_FRAME_PIXELS = 512; // along each axis of the frames that are searched
const WINDOW_RADIUS_FRACTION = 1 / 8; // of the image; a wider depression of disparity is no highlight
const BRIGHT_QUANTILE = 0.95; // of the pixels around a highlight, which it must outshine
const MIN_HIGHLIGHT_CONTRAST = 0.04; // of the peak value, by which it must do so
const MATCH_RADIUS = 6; // pixels of the patch that is matched between views
const CANDIDATE_COUNT = 81; // disparities that are tried

// A window is the pixels around the selected one, as a list of { y, x } in rows of `width`.
function createWindow(frame, y, x) {
  const radius = Math.ceil(WINDOW_RADIUS_FRACTION * Math.max(frame.height, frame.width));
  const [top, left] = [Math.max(y - radius, 0), Math.max(x - radius, 0)];
  const [height, width] = [Math.min(y + radius + 1, frame.height) - top, Math.min(x + radius + 1, frame.width) - left];
  const pixels = Array.from({ length: height * width }, (_, i) => ({
    y: top + Math.floor(i / width),
    x: left + (i % width),
  }));
  return { height, width, pixels, selectedIndex: (y - top) * width + x - left };
}

const getOffset = ({ height, width, stride }, y, x) => (clamp(y, 0, height - 1) * width + clamp(x, 0, width - 1)) * stride;

// Returns the sum of `values` within MATCH_RADIUS of each pixel of the window.
function sumPatches(values, { height, width }) {
  for (const [length, step, lineCount, lineStep] of [[width, 1, height, width], [height, width, width, 1]]) {
    const prefixSums = new Float64Array(length + 1);
    for (let start = 0; start < lineCount * lineStep; start += lineStep) {
      for (let i = 0; i < length; i++) prefixSums[i + 1] = prefixSums[i] + values[start + i * step];
      for (let i = 0; i < length; i++) {
        values[start + i * step] =
          prefixSums[Math.min(i + MATCH_RADIUS + 1, length)] - prefixSums[Math.max(i - MATCH_RADIUS, 0)];
      }
    }
  }
  return values;
}

// Returns, for each pixel of the window, the candidate at which `frame` best matches its `neighbours`.
// A neighbour is { frame, yShift, xShift }, with its pixels of shift for a disparity of 1.
function matchDisparities(frame, neighbours, window, candidates) {
  const costs = new Float64Array(window.pixels.length);
  const bestCosts = new Float64Array(costs.length).fill(Infinity);
  const disparities = new Float64Array(costs.length);
  for (const candidate of candidates) {
    costs.fill(0);
    for (const { frame: other, yShift, xShift } of neighbours) {
      const [dy, dx] = [candidate * yShift, candidate * xShift];
      const fraction = dy + dx - Math.floor(dy + dx); // one of the two is 0
      window.pixels.forEach(({ y, x }, index) => {
        const offset = getOffset(frame, y, x);
        const first = getOffset(other, y + Math.floor(dy), x + Math.floor(dx));
        const second = getOffset(other, y + Math.ceil(dy), x + Math.ceil(dx));
        for (let channel = 0; channel < frame.channelCount; channel++) {
          const sample = (1 - fraction) * other.samples[first + channel] + fraction * other.samples[second + channel];
          costs[index] += Math.abs(sample - frame.samples[offset + channel]);
        }
      });
    }
    sumPatches(costs, window).forEach((cost, index) => {
      if (cost < bestCosts[index]) [bestCosts[index], disparities[index]] = [cost, candidate];
    });
  }
  return disparities;
}

// Returns the pixels connected to the selected one that lie below `level`, or null if they reach the window's edge.
function floodDepression(disparities, { height, width, selectedIndex }, level) {
  const indices = new Set(disparities[selectedIndex] < level ? [selectedIndex] : []);
  for (const index of indices) {
    const [y, x] = [Math.floor(index / width), index % width];
    if (y === 0 || x === 0 || y === height - 1 || x === width - 1) return null;
    for (const neighbour of [index - width, index - 1, index + 1, index + width]) {
      if (disparities[neighbour] < level) indices.add(neighbour);
    }
  }
  return indices;
}

// A highlight is a reflection, so it has the disparity of a point behind its surface: a bright
// depression in the map. The surface is at the level where that depression would overflow.
function getSurfaceDisparity(disparities, frame, window) {
  const levels = disparities.toSorted();
  let [low, high] = [0, levels.length - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    [low, high] = floodDepression(disparities, window, levels[middle]) ? [middle, high] : [low, middle - 1];
  }
  const depression = floodDepression(disparities, window, levels[low]);
  const colourCount = frame.channelCount > 2 ? 3 : 1;
  const whiteness = Float64Array.from(window.pixels, ({ y, x }) => {
    const offset = getOffset(frame, y, x);
    return Math.min(...frame.samples.subarray(offset, offset + colourCount)) / getPeak(frame);
  });
  const surroundings = whiteness.filter((_, index) => !depression.has(index)).sort();
  const threshold = surroundings[Math.floor(BRIGHT_QUANTILE * surroundings.length)] + MIN_HIGHLIGHT_CONTRAST;
  const isHighlight = [...depression].some((index) => whiteness[index] > threshold);
  return isHighlight ? levels[low] : disparities[window.selectedIndex];
}

// Returns an async function that focuses on a pixel { y, x } of the current view.
export function createFocuser(info, state, renderer) {
  const [rows, cols, height, width] = info.shape;
  const shrink = roundUpShrink(Math.max(info.initialShrink, Math.max(height, width) / MAX_FRAME_PIXELS));
  let latestRequest = new AbortController();

  // Without geometry, the view is matched with one on each side, along the grid's longer axis.
  async function searchDisparities(renderView, position, frame, window) {
    const [axis, key] = cols >= rows ? [1, "col"] : [0, "row"];
    const baseline = Math.max(info.shape[axis] >> 2, 1);
    const requests = [-baseline, baseline].map(async (offset) => {
      const index = clamp(position[key] + offset, 0, info.shape[axis] - 1);
      const shift = (info.axisDirections[axis] * (position[key] - index)) / shrink;
      return { frame: await renderView("colour", { [key]: index }), yShift: shift * (1 - axis), xShift: shift * axis };
    });
    const [far, near] = info.focusRange;
    const candidates = Array.from({ length: CANDIDATE_COUNT }, (_, i) => far + ((near - far) * i) / (CANDIDATE_COUNT - 1));
    candidates.sort((a, b) => Math.abs(a) - Math.abs(b)); // so that a tie goes to the one nearest 0
    return matchDisparities(frame, await Promise.all(requests), window, candidates);
  }

  return async (pixel) => {
    latestRequest.abort();
    const { signal } = (latestRequest = new AbortController());
    const { row, col } = state.getViewPosition();
    const position = info.disparityRange ? { row, col } : { row: Math.round(row), col: Math.round(col) };
    const renderView = (endpoint, changes) => renderer.renderFrame(endpoint, { ...position, shrink, ...changes }, signal);
    const [frame, map] = await Promise.all([renderView("colour"), info.disparityRange && renderView("disparity")]);
    const window = createWindow(frame, Math.floor(pixel.y / shrink), Math.floor(pixel.x / shrink));
    const disparities = map
      ? Float64Array.from(window.pixels, ({ y, x }) => map.samples[getOffset(map, y, x)] || 0)
      : await searchDisparities(renderView, position, frame, window);
    signal.throwIfAborted();
    const focus = getSurfaceDisparity(disparities, frame, window);
    state.update({ focus, aperture: state.values.aperture || state.defaultAperture });
  };
}
