// The map of the view grid. It shows the cameras as they stood, so a reversed axis runs backwards.

import { getElement } from "./dom.js";
import { bindTapOrDrag } from "./pointers.js";

const MARGIN_PIXELS = 16;
const MAX_PITCH_PIXELS = 60; // between adjacent views
const MIN_HEIGHT_PIXELS = 100; // so that a single row is a large enough touch target
const MAX_REDRAW_DELAY_MS = 100;

// Returns a function that applies any pending redraw. Calling that with each composition spares the
// browser a repaint for each move of the pointer, which would cost more than decoding.
export function bindGridMap(info, { values, update, subscribe, getViewPosition }) {
  const [rows, cols] = info.shape;
  const canvas = getElement("map");
  const pitch = Math.min(
    (canvas.width - 2 * MARGIN_PIXELS) / (cols - 1),
    (canvas.height - 2 * MARGIN_PIXELS) / (rows - 1),
    MAX_PITCH_PIXELS,
  );
  const [rowPitch, colPitch] = info.axisDirections.map((direction) => direction * pitch);
  canvas.height = Math.max((rows - 1) * pitch + 2 * MARGIN_PIXELS, MIN_HEIGHT_PIXELS);
  const context = canvas.getContext("2d", { willReadFrequently: true });
  let redrawTimer; // set while the map is out of date
  const originY = (canvas.height - (rows - 1) * rowPitch) / 2;
  const originX = (canvas.width - (cols - 1) * colPitch) / 2;

  function drawDisc(row, col, radius, colour) {
    context.beginPath();
    context.arc(originX + col * colPitch, originY + row * rowPitch, radius, 0, 2 * Math.PI);
    context.fillStyle = colour;
    context.fill();
  }
  for (let row = 0; row < rows; row++) {
    for (let col = 0; col < cols; col++) drawDisc(row, col, Math.min(pitch / 4, 3.5), "#6a7585");
  }
  const background = context.getImageData(0, 0, canvas.width, canvas.height);

  function moveViewpoint({ clientY, clientX }, adjustCoordinate = Number) {
    const { top, left, width } = canvas.getBoundingClientRect();
    const [y, x] = [clientY - top, clientX - left].map((offset) => (offset * canvas.width) / width);
    const [row, col] = [(y - originY) / rowPitch, (x - originX) / colPitch].map(adjustCoordinate);
    update({ sweep: 0, row, col });
  }

  bindTapOrDrag(canvas, {
    onStart: (event) => canvas.setPointerCapture(event.pointerId),
    onTap: (event) => moveViewpoint(event, Math.round),
    onDrag: moveViewpoint,
  });

  function drawViewpoint() {
    if (redrawTimer === undefined) return;
    clearTimeout(redrawTimer);
    redrawTimer = undefined;
    const { row, col } = getViewPosition();
    context.putImageData(background, 0, 0);
    drawDisc(row, col, values.aperture * pitch, "#5ab0ff33");
    drawDisc(row, col, 9, "#5ab0ff");
    getElement("view-position").value = `row ${row.toFixed(2)}, col ${col.toFixed(2)}`;
  }

  subscribe(["row", "col", "aperture", "mode"], () => (redrawTimer ??= setTimeout(drawViewpoint, MAX_REDRAW_DELAY_MS)));
  return drawViewpoint;
}
