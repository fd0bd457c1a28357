// The layout of the image in the viewport. Points on screen are { clientY, clientX }, and those of the image { y, x }.

import { getElement } from "./dom.js";
import { clamp, roundValue } from "./state.js";

const MIN_PIXELATED_SCALE = 4; // screen pixels per image pixel, from which smoothing is off

export function createViewport(info, state) {
  const [, , height, width] = info.shape;
  const { values, ranges, update } = state;
  const element = getElement("viewport");
  const layoutListeners = [];

  // The image always covers the rectangle that it has at zoom 1. Zooming in on any point preserves that.
  function getCentre() {
    const constrain = (centre, size) => clamp(centre, size / 2 / values.zoom, size - size / 2 / values.zoom);
    return { y: constrain(values.y, height), x: constrain(values.x, width) };
  }

  // Returns the viewport's rectangle and its middle on screen, and the screen pixels per image pixel.
  function getGeometry(zoom = values.zoom) {
    const bounds = element.getBoundingClientRect();
    const scale = zoom * Math.min(bounds.height / height, bounds.width / width);
    return { bounds, scale, middleY: bounds.top + bounds.height / 2, middleX: bounds.left + bounds.width / 2 };
  }

  function updateLayout() {
    const { bounds, scale } = getGeometry();
    const { y, x } = getCentre();
    const [top, left] = [bounds.height / 2 - y * scale, bounds.width / 2 - x * scale];
    const verticalStyle = { top: `${top}px`, height: `${height * scale}px` };
    const horizontalStyle = { left: `${left}px`, width: `${width * scale}px` };
    Object.assign(getElement("image").style, verticalStyle, horizontalStyle);
    Object.assign(getElement("epi_v").parentElement.style, verticalStyle);
    Object.assign(getElement("epi_h").parentElement.style, horizontalStyle);
    getElement("vertical-epi").style.translate = `${Math.min(left + width * scale - bounds.width, 0)}px`;
    getElement("horizontal-epi").style.translate = `0 ${Math.min(top + height * scale - bounds.height, 0)}px`;
    element.classList.toggle("magnified", values.zoom > 1 && scale >= MIN_PIXELATED_SCALE);
    for (const listener of layoutListeners) listener();
  }

  function getImagePoint({ clientY, clientX }) {
    const { scale, middleY, middleX } = getGeometry();
    const { y, x } = getCentre();
    return { y: y + (clientY - middleY) / scale, x: x + (clientX - middleX) / scale };
  }

  // Returns null outside the image.
  function getPixel(point) {
    const { y, x } = getImagePoint(point);
    return y >= 0 && y < height && x >= 0 && x < width ? { y: Math.floor(y), x: Math.floor(x) } : null;
  }

  // Sets the zoom, and pans so that the image's point `anchor` lies under `point`.
  function moveAnchor(anchor, { clientY, clientX }, requestedZoom) {
    const zoom = clamp(roundValue(requestedZoom), ranges.zoom.minimum, ranges.zoom.maximum);
    const { scale, middleY, middleX } = getGeometry(zoom);
    update({ zoom, y: anchor.y - (clientY - middleY) / scale, x: anchor.x - (clientX - middleX) / scale });
    update(getCentre());
  }

  function zoomAboutCentre(factor) {
    update({ ...getCentre(), zoom: values.zoom * factor });
    update(getCentre());
  }

  getElement("fit").onclick = () => update({ zoom: 1, y: height / 2, x: width / 2 });
  new ResizeObserver(updateLayout).observe(element);
  state.subscribe(["zoom", "y", "x"], updateLayout);
  const onLayout = (listener) => layoutListeners.push(listener);
  return { element, getImagePoint, getPixel, moveAnchor, zoomAboutCentre, onLayout };
}
