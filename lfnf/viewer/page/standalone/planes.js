// The planes of one view: its weights mix the sparse coefficients, and the wavelet is then inverted.
// So the cost follows the non-zero coefficients and the area, and not the number of planes.

import { clamp } from "../state.js";
import { createCorrectionMixer } from "./filters.js";
import { interpolateTable } from "./tensors.js";

const TAP_COUNT = 5; // of the longest filter, from its centre outwards

// One level's coefficients, with the result of the coarser levels at its even rows and columns.
const MIX_SHADER = `
uniform isampler2D starts;
uniform sampler2D entries, weights;
uniform usampler2D coarser;
uniform int levelStart, levelWidth;
uniform bool hasCoarser;
out uvec4 result;
void main() {
  ivec2 texel = ivec2(gl_FragCoord.xy);
  vec4 sum = hasCoarser && ((texel.x | texel.y) & 1) == 0 ? fetchFloats(coarser, texel >> 1) : vec4(0);
  int position = levelStart + texel.y * levelWidth + texel.x;
  int stop = texelFetch(starts, locateElement(position + 1), 0).x;
  for (int i = texelFetch(starts, locateElement(position), 0).x; i < stop; i++) {
    vec2 entry = texelFetch(entries, locateElement(i), 0).xy;
    sum += entry.y * texelFetch(weights, locateElement(int(entry.x)), 0);
  }
  result = floatBitsToUint(sum);
}`;

// A symmetric filter along x, whose result is transposed, so that two passes filter both axes.
// taps[d] has the weight at distance d for an even and an odd output. Edges are mirrored, or else zero.
const FILTER_SHADER = `
uniform usampler2D source;
uniform vec2 taps[${TAP_COUNT}];
uniform float padding;
uniform bool isMirrored;
out uvec4 result;
vec4 fetchSample(float x, float last) {
  float period = max(2. * last, 1.);
  float index = abs(x - period * floor((x + last + .5) / period));
  return isMirrored || index == x ? fetchFloats(source, ivec2(index, gl_FragCoord.x)) : vec4(0);
}
void main() {
  float x = floor(gl_FragCoord.y) - padding, last = float(textureSize(source, 0).x - 1);
  bool isOdd = fract(.5 * x) > 0.;
  vec4 sum = (isOdd ? taps[0].y : taps[0].x) * fetchSample(x, last);
  ${Array.from({ length: TAP_COUNT - 1 }, (_, i) => i + 1)
    .map((d) => `sum += (isOdd ? taps[${d}].y : taps[${d}].x) * (fetchSample(x - ${d}., last) + fetchSample(x + ${d}., last));`)
    .join("\n")}
  result = floatBitsToUint(sum);
}`;

// `getTaps(parity)` gives the filter that an input of that parity contributes with.
function arrangeTaps(getTaps) {
  return Array.from({ length: TAP_COUNT }, (_, d) => [0, 1].map((parity) => getTaps((parity + d) % 2)[d] ?? 0));
}

// Returns getPlanes(textureIndex, view, shrink), which gives { texture, scale } for the ray shader.
export function createPlaneRenderer(device, manifest, tensors, constants) {
  const specifications = manifest.planeTextures;
  if (specifications.length === 0) return undefined;
  const mixLevel = device.createKernel(MIX_SHADER);
  const filterRows = device.createKernel(FILTER_SHADER);
  const synthesisTaps = arrangeTaps((parity) => manifest.synthesisTaps[parity]);
  const singleSampleTaps = arrangeTaps(() => [Math.SQRT1_2]);
  const coefficientTextures = new Map();
  for (const [index, { levelShapes, starts, entries }] of tensors) {
    if (!levelShapes) continue;
    const textures = { starts: device.createArrayTexture("int", starts), entries: device.createArrayTexture("vec2", entries) };
    coefficientTextures.set(index, textures);
  }
  const caches = specifications.map(({ planes }) => ({
    weights: device.createArrayTexture("vec4", new Float32Array(4 * tensors.get(planes).rank)),
  }));

  // getTaps(length) gives the taps for an axis of that length.
  function filterPlane(source, targetName, getTaps, options) {
    for (const name of ["transposed", targetName]) {
      const target = device.getTarget(name, [source.width + 2 * options.padding, source.height]);
      source = filterRows(target, { source, taps: getTaps(source.width), ...options });
    }
    return source;
  }

  function synthesisePlanes(planes, weights, finestLevel, targetName) {
    const { levelShapes } = tensors.get(planes);
    const getTaps = (length) => (length > 1 ? synthesisTaps : singleSampleTaps);
    let levelStart = tensors.get(planes).starts.length - 1;
    let result;
    for (let level = levelShapes.length - 1; level >= finestLevel; level--) {
      const [height, width] = levelShapes[level];
      levelStart -= height * width;
      const mixed = mixLevel(device.getTarget("mixed", [height, width]), {
        ...coefficientTextures.get(planes),
        weights,
        coarser: result ?? device.getTarget("empty", [1, 1]),
        hasCoarser: Number(Boolean(result)),
        levelStart,
        levelWidth: width,
      });
      result = filterPlane(mixed, level === finestLevel ? targetName : "level", getTaps, { padding: 0, isMirrored: 1 });
    }
    return result;
  }

  const addCorrections = createCorrectionMixer(device, manifest.filters, constants, (planes, firstPlane, targetName) => {
    const selector = new Float32Array(4 * tensors.get(planes).rank).map((_, i) => (i >> 2) - firstPlane === (i & 3));
    return synthesisePlanes(planes, device.createArrayTexture("vec4", selector), 0, targetName);
  });

  function renderMixture({ planes, prefilter }, weights, finestLevel, targetName) {
    const isCorrected = finestLevel === 0 && planes in manifest.filters;
    const name = prefilter.length === 0 ? targetName : "corrected";
    let result = synthesisePlanes(planes, weights, finestLevel, isCorrected ? "level" : name);
    if (isCorrected) result = addCorrections(planes, result, weights, name);
    if (prefilter.length === 0) return result;
    const prefilterTaps = arrangeTaps(() => prefilter);
    return filterPlane(result, targetName, () => prefilterTaps, { padding: prefilter.length - 1, isMirrored: 0 });
  }

  return (textureIndex, view, shrink) => {
    const [specification, cache] = [specifications[textureIndex], caches[textureIndex]];
    const { levelShapes, rank } = tensors.get(specification.planes);
    // A small image skips the finest levels, each of which would halve the values.
    const level = clamp(Math.floor(Math.log2(shrink / specification.spacing)), 0, levelShapes.length - 1);
    const scale = 2 ** -level;
    const entry = interpolateTable(tensors.get(specification.weights), view);
    const channelCount = entry.length / rank;
    const values = new Float32Array(4 * rank).map((_, i) => {
      const channel = specification.firstChannel + (i & 3);
      return channel < channelCount ? scale * entry[(i >> 2) * channelCount + channel] : 0;
    });
    if (cache.scale !== scale || values.some((value, i) => value !== cache.values[i])) {
      device.uploadArray(cache.weights, values);
      const texture = renderMixture(specification, cache.weights, level, `planes${textureIndex}`);
      Object.assign(cache, { values, scale, texture });
    }
    return cache;
  };
}
