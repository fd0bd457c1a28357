// The conversion of frames to RGBA for display, and the values of their pixels.
//
// A composition is { mode, row, col, shrink, frames }. A wipe has two frames: the file's and the reference's.

import { clamp } from "./state.js";

const MAX_DIFFERENCE_FRACTION = 1 / 16; // of the peak value, at which a difference is brightest

export const getPeak = ({ bitDepth }) => 2 ** bitDepth - 1;
export const hasAlpha = ({ channelCount }) => channelCount % 2 === 0;

// Returns the first column of a wipe that shows the file. Those before it show the reference.
export const getWipeColumn = ({ frames }, wipe) => Math.round(wipe * frames[0].width);

// Writes the columns of `frame` from `start` to `stop`, as little-endian RGBA.
function writeColours(pixels, frame, start, stop) {
  const { height, width, channelCount, stride, samples } = frame;
  const levels = new Uint8Array(getPeak(frame) + 1).map((_, sample) => Math.round((255 * sample) / getPeak(frame)));
  const [green, blue] = channelCount > 2 ? [1, 2] : [0, 0];
  const [alpha, opaqueMask] = [channelCount - 1, hasAlpha(frame) ? 0 : 255 << 24];
  for (let rowStart = 0; rowStart < height * width; rowStart += width) {
    for (let pixel = rowStart + start, i = pixel * stride; pixel < rowStart + stop; pixel++, i += stride) {
      const rgb = levels[samples[i]] | (levels[samples[i + green]] << 8) | (levels[samples[i + blue]] << 16);
      pixels[pixel] = rgb | (levels[samples[i + alpha]] << 24) | opaqueMask;
    }
  }
}

function writeHeatMap(pixels, { samples, stride }, heatMap, [minimum, maximum]) {
  const palette = Int32Array.from(heatMap, ([red, green, blue]) => red | (green << 8) | (blue << 16) | (255 << 24));
  const scale = (palette.length - 1) / (maximum - minimum || 1);
  for (let pixel = 0; pixel < pixels.length; pixel++) {
    pixels[pixel] = palette[clamp((samples[pixel * stride] - minimum) * scale, 0, palette.length - 1) | 0];
  }
}

// Returns the ImageData of `composition`. It reuses `buffer`, an earlier result, if that has the same size.
export function composeImage(info, composition, wipe, buffer) {
  const [frame, referenceFrame] = composition.frames;
  const { width, height } = frame;
  const image = buffer?.width === width && buffer.height === height ? buffer : new ImageData(width, height);
  const pixels = new Int32Array(image.data.buffer);
  if (frame.bitDepth) {
    const wipeColumn = referenceFrame ? getWipeColumn(composition, wipe) : 0;
    if (referenceFrame) writeColours(pixels, referenceFrame, 0, wipeColumn);
    writeColours(pixels, frame, wipeColumn, width);
  } else {
    const range = composition.mode === "disparity" ? info.disparityRange : [0, MAX_DIFFERENCE_FRACTION * getPeak(info)];
    writeHeatMap(pixels, frame, info.heatMap, range);
  }
  return image;
}

// Returns what `composition` shows at the full-size pixel (y, x), and on which side of a wipe.
export function readPixel(composition, wipe, { y, x }) {
  const [frameY, frameX] = [y, x].map((coordinate) => Math.floor(coordinate / composition.shrink));
  const isReference = composition.frames.length > 1 && frameX < getWipeColumn(composition, wipe);
  const frame = composition.frames[Number(isReference)];
  const pixelIndex = frameY * frame.width + frameX;
  const samples = [...frame.samples.subarray(pixelIndex * frame.stride).subarray(0, frame.channelCount)];
  return { samples, pixelIndex, isReference };
}
