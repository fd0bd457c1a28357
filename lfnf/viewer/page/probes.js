// The readouts: the samples and EPIs at the cursor, and the scores of the current view.

import { drawImageData, getElement, renderDefinitionList } from "./dom.js";
import { composeImage, hasAlpha, readPixel } from "./images.js";
import { coalesceCalls, sleep } from "./tasks.js";

const MAX_BUSY_FRACTION = 0.05; // of the time that a readout's requests take while the viewpoint moves
const REST_DELAY_MS = 120; // without a new viewpoint, after which it no longer counts as moving
const FORMATS_BY_MODE = {
  disparity: (value) => `${value.toFixed(2)} px per view`,
  difference: (value) => `error ${value.toFixed(1)}`,
};
const EPIS = [
  { id: "epi_v", figureId: "vertical-epi", gridAxis: 0, keys: ["col", "x"] },
  { id: "epi_h", figureId: "horizontal-epi", gridAxis: 1, keys: ["row", "y"] },
];

function positionMarker(marker, yFraction, xFraction) {
  Object.assign(marker.style, { top: `${100 * yFraction}%`, left: `${100 * xFraction}%` });
}

// The cursor's values come from the composition on screen, so they are never those of another state.
export function bindProbes(info, state, renderer, viewport) {
  const [rows, cols, height, width] = info.shape;
  const epis = info.hasEpis ? EPIS.filter(({ gridAxis }) => info.shape[gridAxis] > 1) : [];
  const loadedKeys = new Map(); // of the request that each readout shows
  let cursor = { y: height >> 1, x: width >> 1 };
  let hoverPoint; // of a mouse or pen that is over the viewport
  let composition, ray;
  let lastMoveTime = -Infinity;

  async function updateReadout(id, key, load) {
    if (loadedKeys.get(id) === key) return;
    loadedKeys.set(id, key);
    await load().catch((error) => {
      loadedKeys.delete(id);
      throw error;
    });
  }

  async function loadEpi(id) {
    const frame = await renderer.renderFrame(id, ray);
    drawImageData(getElement(id), composeImage(info, { frames: [frame] }));
    getElement(id).classList.toggle("translucent", hasAlpha(frame));
  }

  async function loadScores(row, col) {
    const { psnr, ssim, gmsd } = await renderer.scoreView({ row, col });
    renderDefinitionList("scores", { PSNR: `${psnr.toFixed(2)} dB`, SSIM: ssim?.toFixed(4), GMSD: gmsd.toFixed(4) });
    getElement("scored-position").value = `row ${row}, col ${col}`;
  }

  const updateRequestedReadouts = coalesceCalls(async () => {
    const startTime = performance.now();
    for (const { id, keys } of epis) {
      await updateReadout(id, `${[...keys, "side"].map((key) => ray[key])}`, () => loadEpi(id));
    }
    const [row, col] = [ray.row, ray.col].map(Math.round);
    if (info.hasReference) await updateReadout("scores", `${row},${col}`, () => loadScores(row, col));
    const resumeTime = startTime + (performance.now() - startTime) / MAX_BUSY_FRACTION;
    while (performance.now() < Math.min(resumeTime, lastMoveTime + REST_DELAY_MS)) await sleep(REST_DELAY_MS / 4);
  });

  function updateReadouts() {
    cursor = (hoverPoint && viewport.getPixel(hoverPoint)) ?? cursor;
    if (!composition) return;
    const { samples, pixelIndex, isReference } = readPixel(composition, state.values.wipe, cursor);
    const [red, green, blue, alpha] = composition.image.data.subarray(4 * pixelIndex, 4 * pixelIndex + 4);
    const { y, x } = cursor;
    ray = { row: composition.row, col: composition.col, y, x, ...(isReference && { side: "reference" }) };
    getElement("cursor-position").textContent = `y ${y}, x ${x}${isReference ? " (left)" : ""}`;
    getElement("samples").textContent = samples.map(FORMATS_BY_MODE[composition.mode] ?? String).join(", ");
    getElement("swatch").style.background = `rgb(${red} ${green} ${blue} / ${alpha / 255})`;
    positionMarker(getElement("cursor"), (y + 0.5) / height, (x + 0.5) / width);
    positionMarker(getElement("epi_v").nextElementSibling, (y + 0.5) / height, (ray.row + 0.5) / rows);
    positionMarker(getElement("epi_h").nextElementSibling, (ray.col + 0.5) / cols, (x + 0.5) / width);
    updateRequestedReadouts();
  }

  for (const { figureId } of epis) getElement(figureId).hidden = false;
  getElement("epi-hint").hidden = epis.length === 0;
  getElement("scores-section").hidden = !info.hasReference;
  state.subscribe(["row", "col"], () => (lastMoveTime = performance.now()));
  viewport.onLayout(updateReadouts);

  return {
    setComposition(drawnComposition) {
      composition = drawnComposition;
      updateReadouts();
    },
    // The cursor stays under `point`, a pointer event, as the image moves. Without one it keeps its pixel.
    setHoverPoint(point) {
      hoverPoint = point;
      if (point) getElement("cursor").hidden = true;
      updateReadouts();
    },
    // A finger has no pointer on screen, so its pixel is marked.
    markPixel(pixel) {
      [cursor, hoverPoint] = [pixel, undefined];
      getElement("cursor").hidden = false;
      updateReadouts();
    },
    invalidateReadouts: () => loadedKeys.clear(),
  };
}
