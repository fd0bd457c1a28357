// The filter of a plane tensor. Its corrections depend on no view, so they are computed once.
// A texture holds a *group* of four channels.

// Adds one group of inputs to one group of outputs. The first `shift` repeats the edges.
const CONVOLUTION_SHADER = `
uniform sampler2D constants;
uniform usampler2D source, earlierSum;
uniform int firstWeight, biasIndex, channelCount, edge, shift;
uniform bool hasEarlierSum, hasRelu;
out uvec4 result;
vec4 fetchConstant(int index) { return texelFetch(constants, locateElement(index), 0); }
void main() {
  ivec2 texel = ivec2(gl_FragCoord.xy), last = textureSize(source, 0) - 1;
  vec4 sum = hasEarlierSum ? fetchFloats(earlierSum, texel) : fetchConstant(biasIndex);
  for (int tap = 0; tap < edge * edge; tap++) {
    vec4 x = fetchFloats(source, clamp(texel + shift + ivec2(tap % edge, tap / edge), ivec2(0), last));
    if (hasRelu) x = max(x, 0.);
    for (int c = 0; c < channelCount; c++) sum += x[c] * fetchConstant(firstWeight + c * edge * edge + tap);
  }
  result = floatBitsToUint(sum);
}`;

const ADDITION_SHADER = `
uniform sampler2D weights;
uniform usampler2D planes, corrections;
uniform int firstPlane, planeCount;
out uvec4 result;
void main() {
  ivec2 texel = ivec2(gl_FragCoord.xy);
  vec4 sum = fetchFloats(planes, texel), x = fetchFloats(corrections, texel);
  for (int p = 0; p < planeCount; p++) sum += x[p] * texelFetch(weights, locateElement(firstPlane + p), 0);
  result = floatBitsToUint(sum);
}`;

// Returns the index of the first of each group of `count` channels.
const listGroups = (count) => Array.from({ length: Math.ceil(count / 4) }, (_, group) => 4 * group);

// `filters` has the convolutions of each filtered tensor. `synthesiseGroup(tensorIndex, firstPlane, targetName)`
// gives four of its planes. Returns addCorrections(tensorIndex, planes, weights, targetName).
export function createCorrectionMixer(device, filters, constants, synthesiseGroup) {
  if (Object.keys(filters).length === 0) return undefined;
  const convolve = device.createKernel(CONVOLUTION_SHADER, 400);
  const addGroup = device.createKernel(ADDITION_SHADER);

  function applyConvolution({ inputs, outputs, radius, offset }, sources, shift, hasRelu, targetName) {
    const edge = 2 * radius + 1;
    const size = [sources[0].height, sources[0].width].map((length) => length - 2 * (shift + radius));
    return listGroups(outputs).map((firstOutput) => {
      const start = offset + (firstOutput / 4) * (inputs * edge * edge + 1);
      return sources.reduce((earlierSum, source, group) => {
        const name = group === sources.length - 1 ? `${targetName} ${firstOutput}` : `partial${group % 2}`;
        return convolve(device.getTarget(name, size), {
          ...{ constants, source, earlierSum, edge, shift, hasRelu, hasEarlierSum: Number(group > 0) },
          firstWeight: start + 4 * group * edge * edge,
          biasIndex: start + inputs * edge * edge,
          channelCount: Math.min(inputs - 4 * group, 4),
        });
      }, device.getTarget("empty", [1, 1]));
    });
  }

  function computeCorrections(tensorIndex, convolutions) {
    const reach = convolutions.reduce((sum, { radius }) => sum + radius, 0);
    return convolutions.reduce(
      (sources, convolution, index) => {
        const name = index === convolutions.length - 1 ? `corrections${tensorIndex}` : `hidden${index % 2}`;
        return applyConvolution(convolution, sources, index ? 0 : -reach, Number(index > 0), name);
      },
      listGroups(convolutions[0].inputs).map((first) => synthesiseGroup(tensorIndex, first, `inputs${first}`)),
    );
  }

  const results = new Map(Object.entries(filters).map(([index, each]) => [Number(index), computeCorrections(Number(index), each)]));
  return (tensorIndex, planes, weights, targetName) =>
    results.get(tensorIndex).reduce((sum, corrections, group, groups) => {
      const target = device.getTarget(group === groups.length - 1 ? targetName : "partial0", [sum.height, sum.width]);
      const planeCount = Math.min(filters[tensorIndex].at(-1).outputs - 4 * group, 4);
      return addGroup(target, { planes: sum, corrections, weights, firstPlane: 4 * group, planeCount });
    }, planes);
}
