// Connects the viewer's modules to a renderer: the server of lfnf-view, or WebGL2 in an exported page.
//
// renderer.renderFrame(endpoint, parameters, signal, onRendered) resolves to a frame:
// { height, width, channelCount, stride, bitDepth, samples, renderMs }. A pixel takes `stride`
// elements of the typed array `samples`, and `bitDepth` is 0 for floats. It may call the optional
// onRendered() earlier, once it is free for another frame.

import { bindControls } from "./controls.js";
import { renderDefinitionList } from "./dom.js";
import { createFocuser } from "./focus.js";
import { startRendering } from "./frames.js";
import { bindGestures } from "./gestures.js";
import { showFileInfo } from "./info.js";
import { bindKeys } from "./keys.js";
import { bindGridMap } from "./map.js";
import { bindProbes } from "./probes.js";
import { createState } from "./state.js";
import { coalesceCalls, sleep } from "./tasks.js";
import { createViewport } from "./viewport.js";

const STATUS_INTERVAL_MS = 500; // between changes of the decoding time, so that it can be read

// Returns refreshImages(), for when the renderer's pixels have changed, and updateStatus(entries).
export function startViewer(info, renderer) {
  const state = createState(info);
  const status = { Fetched: "", Decode: "" };
  const updateStatus = (entries) => renderDefinitionList("status", Object.assign(status, entries));

  document.body.classList.remove("inactive");
  showFileInfo(info);
  const viewport = createViewport(info, state);
  const probes = bindProbes(info, state, renderer, viewport);
  const redrawMap = bindGridMap(info, state);
  let decodeStatus;
  const showDecodeStatus = coalesceCalls(async () => {
    updateStatus({ Decode: decodeStatus });
    await sleep(STATUS_INTERVAL_MS);
  });
  const rendering = startRendering(info, state, renderer, (composition) => {
    const { shrink, frames } = composition;
    decodeStatus = `${frames[0].renderMs.toFixed(0)} ms${shrink > 1 ? `, at 1/${shrink} size` : ""}`;
    showDecodeStatus();
    probes.setComposition(composition);
    redrawMap();
  });
  bindControls(info, state, rendering.getFinalComposition);
  bindGestures(info, state, viewport, probes, createFocuser(info, state, renderer));
  bindKeys(info, state, viewport);

  function refreshImages() {
    probes.invalidateReadouts();
    rendering.invalidateComposition();
  }
  return { refreshImages, updateStatus };
}
