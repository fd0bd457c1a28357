// The pointer gestures in the viewport: drag, pan, pinch, wheel, tap and hover.

import { getElement, showError } from "./dom.js";
import { getDistance, isDrag } from "./pointers.js";

const GRIDS_PER_VIEWPORT = 2; // that a drag crosses along the viewport's shorter edge
const ZOOM_PER_WHEEL_PIXEL = 0.002; // as a logarithm
const ZOOM_PER_WHEEL_LINE = 0.06;

function getCentroid(points) {
  const getMean = (key) => points.reduce((sum, point) => sum + point[key], 0) / points.length;
  return { clientY: getMean("clientY"), clientX: getMean("clientX") };
}

const getSpan = ([first, second]) => (second && getDistance(first, second)) || 1;

export function bindGestures(info, state, viewport, probes, focusOnPixel) {
  const [rows, cols] = info.shape;
  const [rowDirection, colDirection] = info.axisDirections;
  const { values, update } = state;
  const { element } = viewport;
  const tapButton = getElement("tap-to-focus");
  const pointers = new Map(); // the last event that was applied for each pressed pointer, by its id
  let tapEvent; // the pointerdown of a gesture that may still be a tap
  let fractionPerPixel; // of the grid, in a drag
  let pan; // from when the pointers last changed: { anchor, zoom, span }

  function startPan() {
    const points = [...pointers.values()];
    pan = { anchor: viewport.getImagePoint(getCentroid(points)), zoom: values.zoom, span: getSpan(points) };
  }

  // The camera moves against the pointer, so near objects follow it.
  function dragViewpoint(previous, event) {
    update({
      sweep: 0,
      row: values.row - rowDirection * (event.clientY - previous.clientY) * fractionPerPixel * (rows - 1),
      col: values.col - colDirection * (event.clientX - previous.clientX) * fractionPerPixel * (cols - 1),
    });
  }

  function handleTap(event) {
    const pixel = viewport.getPixel(event);
    if (!pixel) return;
    const isTouch = event.pointerType === "touch";
    if (isTouch) probes.markPixel(pixel);
    if (rows * cols > 1 && (!isTouch || tapButton.ariaPressed === "true")) focusOnPixel(pixel).catch(showError);
  }

  element.onpointerdown = (event) => {
    element.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
    tapEvent = pointers.size === 1 && !event.button && !event.shiftKey ? event : undefined;
    fractionPerPixel = GRIDS_PER_VIEWPORT / Math.min(element.clientHeight, element.clientWidth);
    // A second finger starts a pan, which lasts until all are lifted.
    if (tapEvent) pan = undefined;
    else startPan();
    if (event.pointerType === "touch") document.body.classList.add("touched");
  };
  element.onpointermove = (event) => {
    const previous = pointers.get(event.pointerId);
    if (!previous && event.pointerType !== "touch") probes.setHoverPoint(event);
    if (!previous || (tapEvent && !isDrag(tapEvent, event))) return;
    tapEvent = undefined;
    pointers.set(event.pointerId, event);
    const points = [...pointers.values()];
    if (pan) viewport.moveAnchor(pan.anchor, getCentroid(points), (pan.zoom * getSpan(points)) / pan.span);
    else dragViewpoint(previous, event);
  };
  element.onpointerup = element.onpointercancel = (event) => {
    if (!pointers.delete(event.pointerId)) return;
    if (pointers.size > 0) startPan();
    if (event.pointerType !== "touch") probes.setHoverPoint(event);
    if (tapEvent && event.type === "pointerup") handleTap(tapEvent);
    tapEvent = undefined;
  };
  element.onpointerleave = () => probes.setHoverPoint(undefined);
  element.oncontextmenu = (event) => event.preventDefault();
  element.onwheel = (event) => {
    event.preventDefault();
    const sensitivity = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? ZOOM_PER_WHEEL_PIXEL : ZOOM_PER_WHEEL_LINE;
    viewport.moveAnchor(viewport.getImagePoint(event), event, values.zoom * Math.exp(-event.deltaY * sensitivity));
    if (pan && pointers.size > 0) startPan();
  };

  tapButton.hidden = rows * cols === 1;
  tapButton.ariaPressed = Boolean(info.isTapToFocus);
  tapButton.onclick = () => (tapButton.ariaPressed = tapButton.ariaPressed !== "true");
}
