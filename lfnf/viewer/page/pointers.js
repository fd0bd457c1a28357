// What all pointer gestures share.

const DRAG_THRESHOLD_PIXELS = 10; // from where it was pressed; a pointer that stays closer is a tap

export const getDistance = (a, b) => Math.hypot(a.clientY - b.clientY, a.clientX - b.clientX);

export const isDrag = (downEvent, event) => getDistance(downEvent, event) >= DRAG_THRESHOLD_PIXELS;

// For a control that a finger may also scroll the page from. A scroll is neither a tap nor a drag.
// Calls onStart(event), then onTap(downEvent) on release or onDrag(event) for each move, then onEnd().
export function bindTapOrDrag(element, { onStart, onTap, onDrag, onEnd }) {
  let downEvent;
  let isDragging = false;
  element.addEventListener("pointerdown", (event) => {
    if (!event.isPrimary || event.button) return;
    [downEvent, isDragging] = [event, false];
    onStart?.(event);
  });
  element.addEventListener("pointermove", (event) => {
    if (event.pointerId !== downEvent?.pointerId) return;
    const isVertical = Math.abs(event.clientY - downEvent.clientY) > Math.abs(event.clientX - downEvent.clientX);
    isDragging ||= isDrag(downEvent, event) && !(isVertical && event.pointerType === "touch");
    if (isDragging) onDrag(event);
  });
  for (const type of ["pointerup", "pointercancel"]) {
    element.addEventListener(type, (event) => {
      if (event.pointerId !== downEvent?.pointerId) return;
      if (type === "pointerup" && !isDragging && !isDrag(downEvent, event)) onTap(downEvent);
      downEvent = undefined;
      onEnd?.();
    });
  }
}
