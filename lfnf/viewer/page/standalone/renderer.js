// The renderer of an exported page. It runs the file's generated shaders, and averages their views.

import { clamp } from "../state.js";
import { selectApertureViews } from "./aperture.js";
import { createDevice } from "./device.js";
import { createPlaneRenderer } from "./planes.js";
import { interpolateTable } from "./tensors.js";

const MAX_VIEW_COUNT = 128; // in an aperture

// The frame's pixel is the centre of a run of `shrink` pixels. Vectors are (y, x).
const LATTICE_SOURCE = `
uniform vec2 viewSize;
uniform float shrink;
vec2 locatePixel(vec2 pixel) { return .5 * (pixel * shrink + min((pixel + 1.) * shrink, viewSize) - 1.); }
bool isInView(vec2 position) { return all(greaterThanEqual(position, vec2(-.5))) && all(lessThan(position, viewSize - .5)); }
`;

// Adds one view, shifted, to the sum of the earlier ones. NaN is found by its bits, as isnan() is optional.
const formatRayShader = (raySource, isColour) => `${LATTICE_SOURCE}
uniform sampler2D constants, viewData;
uniform usampler2D earlierSum;
uniform bool hasEarlierSum;
uniform vec2 view, shift;
out uvec4 result;
vec4 fetchConstant(int index) { return texelFetch(constants, locateElement(index), 0); }
vec4 fetchViewData(int index) { return texelFetch(viewData, locateElement(index), 0); }
${raySource}
void main() {
  vec2 position = locatePixel(floor(gl_FragCoord.yx)) + shift;
  vec4 value = evaluateRay(vec4(view, position));
  bvec4 isNan = greaterThan(floatBitsToUint(value) & 0x7fffffffu, uvec4(0x7f800000u));
  value = mix(${isColour ? "clamp(value, 0., 1.)" : "value"}, vec4(0), isNan);
  if (!isInView(position)) value = vec4(0);
  if (hasEarlierSum) value += fetchFloats(earlierSum, ivec2(gl_FragCoord.xy));
  result = floatBitsToUint(value);
}`;

// The mean of the views as integer samples. With two bytes in a sample, a pixel takes two texels.
const SAMPLE_SHADER = `${LATTICE_SOURCE}
uniform usampler2D sum;
uniform vec2 shifts[${MAX_VIEW_COUNT}];
uniform int viewCount, sampleBytes;
uniform float peak;
out vec4 result;
void main() {
  ivec2 texel = ivec2(gl_FragCoord.xy), pixel = ivec2(texel.x >> (sampleBytes - 1), texel.y);
  vec2 position = locatePixel(vec2(pixel.yx));
  float count = 0.;
  for (int i = 0; i < viewCount; i++) count += float(isInView(position + shifts[i]));
  ivec4 samples = ivec4(min(fetchFloats(sum, pixel) / max(count, 1.), 1.) * peak + .5);
  if (sampleBytes == 2) samples = ((texel.x & 1) == 0 ? samples.xxyy : samples.zzww) >> ivec4(0, 8, 0, 8);
  result = vec4(samples & 255) / 255.;
}`;

// Returns the texels of the constants texture, in the layout that `ShaderResources` describes.
// A matrix product reads up to three texels beyond its matrix.
function arrangeConstants({ constantOffsets, constantTexelCount }, tensors) {
  const texels = new Float32Array(4 * (constantTexelCount + 3));
  for (const [index, offset] of Object.entries(constantOffsets)) {
    const { shape, values } = tensors.get(Number(index));
    const length = values.length / shape[0];
    values.forEach((value, i) => {
      const channel = Math.floor(i / length);
      texels[4 * (offset + (channel >> 2) * length + (i % length)) + (channel & 3)] = value;
    });
  }
  return texels;
}

// Everything that lives on the GPU, and is lost with its context.
function createPipeline(info, manifest, tensors) {
  const viewSize = info.shape.slice(2, 4);
  const device = createDevice();
  const constants = device.createArrayTexture("vec4", arrangeConstants(manifest, tensors));
  const getPlanes = createPlaneRenderer(device, manifest, tensors, constants);
  const tableEntries = new Float32Array(4 * manifest.tableTexelCount);
  const viewData = device.createArrayTexture("vec4", tableEntries);
  const convertToSamples = device.createKernel(SAMPLE_SHADER);
  const rayKernels = {};

  function getRayKernel(output) {
    const source = formatRayShader(manifest.shaders[output].source, output === "colour");
    return (rayKernels[output] ??= device.createKernel(source, manifest.multiplyAddCount + 1));
  }

  function getViewInputs(output, view, shrink) {
    for (const [index, offset] of Object.entries(manifest.tableOffsets)) {
      tableEntries.set(interpolateTable(tensors.get(Number(index)), view), 4 * offset);
    }
    device.uploadArray(viewData, tableEntries);
    const inputs = { view, shrink, viewSize, constants, viewData };
    for (const index of manifest.shaders[output].planeTextures) {
      const { texture, scale } = getPlanes(index, view, shrink);
      Object.assign(inputs, { [`planes${index}`]: texture, [`scale${index}`]: scale });
    }
    return inputs;
  }

  async function renderMean(output, views, shifts, shrink, signal) {
    const [height, width] = viewSize.map((size) => Math.ceil(size / shrink));
    let sum = device.getTarget("empty", [1, 1]);
    for (const [index, view] of views.entries()) {
      if (index > 0) await device.waitUntilIdle();
      signal?.throwIfAborted();
      const inputs = { ...getViewInputs(output, view, shrink), shift: shifts[index] };
      const target = device.getTarget(`sum${index % 2}`, [height, width]);
      sum = getRayKernel(output)(target, { ...inputs, earlierSum: sum, hasEarlierSum: Number(index > 0) });
    }
    const layout = { height, width, stride: 4 };
    if (output !== "colour") {
      return { ...layout, channelCount: 1, bitDepth: 0, samples: new Float32Array(await device.readTarget(sum)) };
    }
    const { bitDepth } = info;
    const SampleArray = bitDepth > 8 ? Uint16Array : Uint8Array;
    const sampleBytes = SampleArray.BYTES_PER_ELEMENT;
    const target = device.getTarget("samples", [height, width * sampleBytes], "bytes");
    convertToSamples(target, { sum, shifts, viewCount: views.length, sampleBytes, peak: 2 ** bitDepth - 1, shrink, viewSize });
    return { ...layout, channelCount: info.shape[4], bitDepth, samples: new SampleArray(await device.readTarget(target)) };
  }

  getRayKernel("colour");
  return { renderMean, isLost: device.isLost };
}

// Throws an Error for the user if the browser cannot render the scene.
export function createRenderer(info, manifest, tensors) {
  let pipeline = createPipeline(info, manifest, tensors);
  let queue = Promise.resolve();

  function locateCamera(view) {
    const table = tensors.get(manifest.cameraPositions);
    return table ? [...interpolateTable(table, view)] : view.map((index, axis) => index * info.axisDirections[axis]);
  }

  async function renderFrameNow(output, parameters, signal) {
    const startTime = performance.now();
    const { row, col, focus = 0, aperture = 0, shrink = 1, views: maxViewCount = MAX_VIEW_COUNT } = parameters;
    const views = selectApertureViews(info.shape, [row, col], output === "colour" ? aperture : 0, maxViewCount);
    const centre = locateCamera([row, col]);
    const shifts = views.map((view) =>
      locateCamera(view).map((position, axis) => {
        const size = info.shape[2 + axis];
        return clamp(focus * (centre[axis] - position), -size, size);
      }),
    );
    const render = () => pipeline.renderMean(output, views, shifts, shrink, signal);
    // A browser may take the context away at any time, as from a page in the background.
    const frame = await render().catch((error) => {
      if (!pipeline.isLost()) throw error;
      pipeline = createPipeline(info, manifest, tensors);
      return render();
    });
    return { ...frame, renderMs: performance.now() - startTime };
  }

  // Frames share their textures, so they are rendered one at a time.
  function renderFrame(output, parameters, signal) {
    const frame = queue.then(() => renderFrameNow(output, parameters, signal));
    queue = frame.catch(() => {});
    return frame;
  }

  return { renderFrame };
}
