// The resolution of the frames of a moving viewpoint, which follows their median time.

const MAX_FRAME_MS = 40; // 25 frames a second
const FRAME_WINDOW_SIZE = 9; // frames
const UPSCALE_FRAME_FRACTION = 0.7; // of MAX_FRAME_MS, below which a finer resolution is tried
const INITIAL_BACKOFF_MS = 500; // before a resolution that was too slow is tried again
const BACKOFF_FACTOR = 4; // after each further failure, so that the image does not flicker
const MAX_INITIAL_PIXELS = 1024; // along each axis of the first frame
const PREVIEW_PIXELS = 128; // along each axis of the coarsest frame
const MAX_SHRINK = 256; // the server's largest downsampling factor

// Returns the smallest power of two that is at least `minimum`, from 1 to MAX_SHRINK.
export const roundUpShrink = (minimum) => Math.min(2 ** Math.ceil(Math.log2(Math.max(minimum, 1))), MAX_SHRINK);

export function createResolutionControl(info) {
  const maxDimension = Math.max(info.shape[2], info.shape[3]);
  const coarsestShrink = roundUpShrink(Math.max(maxDimension / PREVIEW_PIXELS, 2 * info.initialShrink));
  const backoffByShrink = new Map();
  let shrink = roundUpShrink(Math.max(info.initialShrink, maxDimension / MAX_INITIAL_PIXELS));
  let frameTimesMs = [];
  let isFirstFrame = true;

  function setShrink(value) {
    shrink = value;
    frameTimesMs = [];
  }

  function recordFrameTime(frameMs) {
    if (isFirstFrame) {
      isFirstFrame = false; // its time includes loading kernels or compiling shaders
      return;
    }
    frameTimesMs = [...frameTimesMs.slice(1 - FRAME_WINDOW_SIZE), frameMs];
    const frameCount = frameTimesMs.length;
    const medianMs = frameTimesMs.toSorted((a, b) => a - b)[(frameCount - 1) >> 1];
    const isWindowFull = frameCount === FRAME_WINDOW_SIZE;
    const tolerance = isWindowFull ? 1 : (FRAME_WINDOW_SIZE - 1) / frameCount;
    if (medianMs > tolerance * MAX_FRAME_MS && shrink < coarsestShrink) {
      const previous = backoffByShrink.get(shrink);
      const delayMs = previous ? BACKOFF_FACTOR * previous.delayMs : INITIAL_BACKOFF_MS;
      backoffByShrink.set(shrink, { delayMs, retryTime: performance.now() + delayMs });
      setShrink(2 * shrink);
    } else if (isWindowFull && medianMs < UPSCALE_FRAME_FRACTION * MAX_FRAME_MS) {
      backoffByShrink.delete(shrink); // it is fast now, so its failures were due to a passing load
      const retryTime = backoffByShrink.get(shrink / 2)?.retryTime ?? 0;
      if (shrink > 1 && performance.now() > retryTime) setShrink(shrink / 2);
    }
  }

  return { coarsestShrink, getShrink: () => shrink, recordFrameTime };
}
