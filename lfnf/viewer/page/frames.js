// Progressive rendering: a coarse composition after each state change, and finer ones once it is idle.

import { clearError, drawImageData, getElement, showError } from "./dom.js";
import { composeImage, getWipeColumn, hasAlpha } from "./images.js";
import { createResolutionControl } from "./resolution.js";
import { coalesceCalls, sleep } from "./tasks.js";

const IDLE_DELAY_MS = 90; // without a change, before refinement starts
const PREVIEW_VIEW_COUNT = 7; // averaged in the first frame of a refocus
const INTERMEDIATE_VIEW_COUNT = 24; // averaged in the second
const FINAL_LEVEL = { shrink: 1, views: 128 }; // the server's limit

// Redraws whenever the state changes, and then calls onDraw(composition), where `composition.image` is on screen.
export function startRendering(info, state, renderer, onDraw) {
  const canvas = getElement("frame");
  const resolution = createResolutionControl(info);
  // For the current state: its `settings`, the AbortControllers of its `previews` and `final` composition,
  // the promise `finalComposition`, and `isPinned` if that must finish even after the state changes.
  let job;
  let shownComposition;
  let lastShown; // settles when the first composition of the latest state has been drawn, or has failed

  // Returns the part of the state that the frames depend on.
  function getSettings() {
    const { mode, focus, aperture } = state.values;
    const hasLens = aperture > 0 && (mode === "colour" || mode === "wipe");
    return { mode, ...state.getViewPosition(), ...(hasLens && { focus, aperture }) };
  }

  // Returns the request parameters of the frames that precede the final one, coarsest first.
  function getPreviewLevels({ mode, aperture }) {
    const { coarsestShrink } = resolution;
    if (aperture) {
      return [
        { shrink: coarsestShrink, views: PREVIEW_VIEW_COUNT },
        { shrink: Math.max(coarsestShrink / 2, 1), views: INTERMEDIATE_VIEW_COUNT },
      ];
    }
    const shrinks = mode === "difference" ? [] : [resolution.getShrink(), resolution.getShrink() / 4];
    return shrinks.filter((shrink) => shrink > 1).map((shrink) => ({ shrink }));
  }

  async function renderComposition(settings, level, signal, onRendered) {
    const { mode, ...parameters } = { ...settings, ...level };
    const requests =
      mode === "wipe"
        ? ["file", "reference"].map((side) => renderer.renderFrame("colour", { ...parameters, side }, signal))
        : [renderer.renderFrame(mode, parameters, signal, onRendered)];
    return { ...settings, shrink: level.shrink, frames: await Promise.all(requests) };
  }

  // The screen and Save share one rendering. A failed one is not kept.
  function renderFinalComposition(finalJob, onRendered) {
    const { settings, final } = finalJob;
    finalJob.finalComposition ??= renderComposition(settings, FINAL_LEVEL, final.signal, onRendered).catch((error) => {
      finalJob.finalComposition = undefined;
      throw error;
    });
    return finalJob.finalComposition;
  }

  function drawComposition(composition) {
    const { wipe } = state.values;
    composition.image = composeImage(info, composition, wipe, shownComposition?.image);
    shownComposition = composition;
    drawImageData(canvas, composition.image);
    canvas.classList.toggle("translucent", composition.frames.some(hasAlpha));
    getElement("poster")?.remove();
    getElement("divider").hidden = composition.mode !== "wipe";
    getElement("divider").style.left = `${(100 * getWipeColumn(composition, wipe)) / composition.image.width}%`;
    onDraw(composition);
  }

  function showComposition(composition, isFinal) {
    drawComposition(composition);
    canvas.dataset.final = isFinal;
    clearError();
  }

  async function refineComposition(refinedJob, levels) {
    const { signal } = refinedJob.previews;
    await sleep(IDLE_DELAY_MS);
    for (const level of [...levels, FINAL_LEVEL]) {
      signal.throwIfAborted();
      const isFinal = level === FINAL_LEVEL;
      const composition = await (isFinal
        ? renderFinalComposition(refinedJob)
        : renderComposition(refinedJob.settings, level, signal));
      signal.throwIfAborted();
      showComposition(composition, isFinal);
    }
  }

  // The first composition of a state is never abandoned, or a continuous drag would show none.
  async function showFirstComposition(firstJob, previousShown, onRendered) {
    const [level, ...finerLevels] = getPreviewLevels(firstJob.settings);
    firstJob.isPinned ||= !level;
    const composition = await (level
      ? renderComposition(firstJob.settings, level, undefined, onRendered)
      : renderFinalComposition(firstJob, onRendered));
    await previousShown;
    showComposition(composition, !level && firstJob === job);
    if (level) refineComposition(firstJob, finerLevels).catch(showError);
  }

  // The next composition is rendered while this one is transferred and drawn.
  const updateComposition = coalesceCalls(async () => {
    const { aperture, mode } = job.settings;
    const startTime = performance.now();
    const previousShown = lastShown;
    await new Promise((resolve) => {
      lastShown = showFirstComposition(job, previousShown, resolve).catch(showError).finally(resolve);
    });
    await previousShown;
    if (!aperture && mode !== "difference") resolution.recordFrameTime(performance.now() - startTime);
  });

  function invalidateComposition() {
    job?.previews.abort();
    if (!job?.isPinned) job?.final.abort();
    job = { settings: getSettings(), previews: new AbortController(), final: new AbortController() };
    canvas.dataset.final = false;
    updateComposition();
  }

  // Resolves to the final composition of the state at the time of the call, whatever changes later.
  function getFinalComposition() {
    job.isPinned = true;
    return renderFinalComposition(job);
  }

  state.subscribe(["row", "col", "focus", "aperture", "mode"], () => {
    if (JSON.stringify(getSettings()) !== JSON.stringify(job?.settings)) invalidateComposition();
  });
  state.subscribe(["wipe"], () => shownComposition && drawComposition(shownComposition));
  return { invalidateComposition, getFinalComposition };
}
