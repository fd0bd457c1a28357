// The buttons and the sliders.

import { createElement, getElement, showError } from "./dom.js";
import { composeImage } from "./images.js";
import { encodePng } from "./png.js";
import { bindTapOrDrag } from "./pointers.js";

const SLIDER_KEYS = ["focus", "aperture", "wipe"]; // each is a state key and the id of its slider
const DOWNLOAD_URL_LIFETIME_MS = 60_000;
const LEGENDS = {
  wipe: "Left: reference. Right: this file.",
  difference: "Black: no error. Brightest: 1/16 of full scale or more.",
  disparity: "Dark is far, and bright is near.",
};

function bindSlider(key, { values, ranges, defaultAperture, update, subscribe }) {
  const slider = Object.assign(getElement(key), { min: ranges[key].minimum, max: ranges[key].maximum });
  const showValue = () => (slider.value = values[key]);
  let isUndecided = false; // while a finger may still start a scroll, although it has moved the slider

  function applyValue() {
    isUndecided = false;
    // Focus has no visible effect through a pinhole.
    update({ [key]: slider.valueAsNumber, ...(key === "focus" && { aperture: values.aperture || defaultAperture }) });
  }

  slider.oninput = () => isUndecided || applyValue();
  bindTapOrDrag(slider, {
    onStart: (event) => (isUndecided = event.pointerType === "touch"),
    onTap: () => isUndecided && applyValue(),
    onDrag: () => isUndecided && applyValue(),
    onEnd() {
      isUndecided = false;
      showValue();
    },
  });
  subscribe([key], showValue);
}

function bindSliders(state) {
  const { values, subscribe } = state;
  for (const key of SLIDER_KEYS) bindSlider(key, state);
  subscribe(["focus", "aperture"], () => {
    getElement("focus-value").value = `${values.focus.toFixed(2)} px per view`;
    getElement("aperture-value").value = values.aperture ? `${values.aperture.toFixed(1)} views` : "pinhole";
  });
}

function bindModeButtons({ values, modes, update, subscribe }) {
  const modeButtons = getElement("modes").children;
  getElement("modes").hidden = modes.length === 1;
  for (const button of modeButtons) {
    button.hidden = !modes.includes(button.dataset.mode);
    button.onclick = () => update({ mode: button.dataset.mode });
  }
  subscribe(["mode", "sweep"], () => {
    for (const button of modeButtons) button.ariaPressed = button.dataset.mode === values.mode;
    getElement("sweep").ariaPressed = Boolean(values.sweep);
    getElement("wipe-row").hidden = values.mode !== "wipe";
    const legend = LEGENDS[values.mode] ?? "";
    Object.assign(getElement("legend"), { textContent: legend, hidden: !legend });
  });
  getElement("sweep").onclick = () => update({ sweep: 1 - values.sweep });
}

function bindSaveButton(info, { values, update }, getFinalComposition) {
  const button = getElement("save");
  let pendingCount = 0;

  function addPendingSaves(count) {
    pendingCount += count;
    Object.assign(button, { ariaBusy: pendingCount > 0, textContent: pendingCount ? "Saving…" : "Save" });
  }

  async function saveComposition() {
    const { wipe } = values;
    const composition = await getFinalComposition();
    const href = URL.createObjectURL(await encodePng(composeImage(info, composition, wipe)));
    createElement("a", { download: `${info.name.replace(/\.[^.]*$/, "")}-${composition.mode}.png`, href }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
  }

  button.onclick = async () => {
    update({ sweep: 0 });
    addPendingSaves(1);
    await saveComposition().catch(showError);
    addPendingSaves(-1);
  };
}

export function bindControls(info, state, getFinalComposition) {
  bindSliders(state);
  bindModeButtons(state);
  bindSaveButton(info, state, getFinalComposition);
}
