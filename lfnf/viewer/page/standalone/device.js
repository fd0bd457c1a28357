// A thin layer over WebGL2, in which a draw call computes each texel of one texture.
//
// Rendering to float textures is an extension that some phones lack, so results are stored as the
// bits of unsigned integers. No shader needs blending or filtering.

import { sleep } from "../tasks.js";

const ROW_BITS = 11; // a texture that holds a 1-D array has 2^ROW_BITS texels in a row; as in resources.py
const MAX_DRAW_WORK = 2 ** 32; // multiply-adds; the system resets a GPU that takes seconds for one draw call
const VERTEX_SHADER = `#version 300 es
void main() { gl_Position = vec4(gl_VertexID == 1 ? 3 : -1, gl_VertexID == 2 ? 3 : -1, 0, 1); }`;
const PRELUDE = `#version 300 es
precision highp float;
precision highp int;
precision highp sampler2D;
precision highp isampler2D;
precision highp usampler2D;
ivec2 locateElement(int index) { return ivec2(index & ${2 ** ROW_BITS - 1}, index >> ${ROW_BITS}); }
vec4 fetchFloats(usampler2D source, ivec2 texel) { return uintBitsToFloat(texelFetch(source, texel, 0)); }
`;

// Throws an Error for the user if the browser has no WebGL2.
export function createDevice() {
  const attributes = { antialias: false, depth: false, powerPreference: "high-performance" };
  const gl = Object.assign(document.createElement("canvas"), { width: 1, height: 1 }).getContext("webgl2", attributes);
  if (!gl) throw new Error("Moving the viewpoint needs WebGL2, which this browser lacks or has turned off.");
  const formats = {
    bits: { storage: gl.RGBA32UI, layout: gl.RGBA_INTEGER, type: gl.UNSIGNED_INT, ArrayType: Uint32Array, lanes: 4 },
    bytes: { storage: gl.RGBA8, layout: gl.RGBA, type: gl.UNSIGNED_BYTE, ArrayType: Uint8Array, lanes: 4 },
    vec4: { storage: gl.RGBA32F, layout: gl.RGBA, type: gl.FLOAT, ArrayType: Float32Array, lanes: 4 },
    vec2: { storage: gl.RG32F, layout: gl.RG, type: gl.FLOAT, ArrayType: Float32Array, lanes: 2 },
    int: { storage: gl.R32I, layout: gl.RED_INTEGER, type: gl.INT, ArrayType: Int32Array, lanes: 1 },
  };
  const uniformSetters = {
    [gl.FLOAT]: "uniform1fv",
    [gl.FLOAT_VEC2]: "uniform2fv",
    [gl.INT]: "uniform1iv",
    [gl.BOOL]: "uniform1iv",
  };
  const maxEdge = gl.getParameter(gl.MAX_TEXTURE_SIZE);
  const targets = new Map();
  gl.disable(gl.DITHER);

  function createTexture(formatName, height, width) {
    if (Math.max(height, width) > maxEdge) {
      throw new Error(`It needs textures of ${width} × ${height}, and this device's limit is ${maxEdge}.`);
    }
    const texture = { handle: gl.createTexture(), format: formats[formatName], height, width };
    gl.bindTexture(gl.TEXTURE_2D, texture.handle);
    gl.texStorage2D(gl.TEXTURE_2D, 1, texture.format.storage, width, height);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MIN_FILTER, gl.NEAREST);
    gl.texParameteri(gl.TEXTURE_2D, gl.TEXTURE_MAG_FILTER, gl.NEAREST);
    return texture;
  }

  function uploadArray({ handle, format, height, width }, values) {
    const padded = new format.ArrayType(height * width * format.lanes);
    padded.set(values);
    gl.bindTexture(gl.TEXTURE_2D, handle);
    gl.texSubImage2D(gl.TEXTURE_2D, 0, 0, 0, width, height, format.layout, format.type, padded);
  }

  // Returns a texture of the 1-D `values`, whose texels a shader finds with locateElement().
  function createArrayTexture(formatName, values) {
    const texelCount = values.length / formats[formatName].lanes || 1;
    const width = Math.min(texelCount, 2 ** ROW_BITS);
    const texture = createTexture(formatName, Math.ceil(texelCount / width), width);
    uploadArray(texture, values);
    return texture;
  }

  // Returns the texture to draw to that has this `name` and size. It is created on first use.
  function getTarget(name, [height, width], formatName = "bits") {
    const key = `${name} ${height} ${width}`;
    if (!targets.has(key)) {
      const target = { ...createTexture(formatName, height, width), framebuffer: gl.createFramebuffer() };
      gl.bindFramebuffer(gl.FRAMEBUFFER, target.framebuffer);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, gl.COLOR_ATTACHMENT0, gl.TEXTURE_2D, target.handle, 0);
      targets.set(key, target);
    }
    return targets.get(key);
  }

  function linkProgram(fragmentSource) {
    const program = gl.createProgram();
    for (const [type, source] of [[gl.VERTEX_SHADER, VERTEX_SHADER], [gl.FRAGMENT_SHADER, PRELUDE + fragmentSource]]) {
      const shader = gl.createShader(type);
      gl.shaderSource(shader, source);
      gl.compileShader(shader);
      gl.attachShader(program, shader);
    }
    gl.linkProgram(program);
    if (!gl.getProgramParameter(program, gl.LINK_STATUS)) {
      const logs = [...(gl.getAttachedShaders(program) ?? []).map((s) => gl.getShaderInfoLog(s)), gl.getProgramInfoLog(program)];
      throw new Error(`This device cannot compile the shader: ${logs.join(" ").trim()}`);
    }
    return program;
  }

  // Returns draw(target, inputs), which returns `target`. `inputs` has a value or a texture for each uniform.
  function createKernel(fragmentSource, workPerTexel = 1) {
    const program = linkProgram(fragmentSource);
    const uniforms = Array.from({ length: gl.getProgramParameter(program, gl.ACTIVE_UNIFORMS) }, (_, index) => {
      const { name, type } = gl.getActiveUniform(program, index);
      return { key: name.replace("[0]", ""), setter: uniformSetters[type], location: gl.getUniformLocation(program, name) };
    });
    return (target, inputs) => {
      gl.useProgram(program);
      let unit = 0;
      for (const { key, setter, location } of uniforms) {
        if (setter) {
          gl[setter](location, [inputs[key]].flat(2));
        } else {
          gl.activeTexture(gl.TEXTURE0 + unit);
          gl.bindTexture(gl.TEXTURE_2D, inputs[key].handle);
          gl.uniform1i(location, unit++);
        }
      }
      gl.bindFramebuffer(gl.FRAMEBUFFER, target.framebuffer);
      const bandHeight = Math.ceil(MAX_DRAW_WORK / (workPerTexel * target.width));
      for (let top = 0; top < target.height; top += bandHeight) {
        if (top > 0) gl.flush();
        gl.viewport(0, top, target.width, Math.min(bandHeight, target.height - top));
        gl.drawArrays(gl.TRIANGLES, 0, 3);
      }
      return target;
    };
  }

  // Resolves when the GPU has finished, without blocking the page meanwhile.
  async function waitUntilIdle() {
    const fence = gl.fenceSync(gl.SYNC_GPU_COMMANDS_COMPLETE, 0);
    gl.flush();
    while (fence && gl.getSyncParameter(fence, gl.SYNC_STATUS) === gl.UNSIGNALED) await sleep(0);
    gl.deleteSync(fence);
  }

  // Resolves to the ArrayBuffer of the target's texels.
  async function readTarget({ framebuffer, format, height, width }) {
    await waitUntilIdle();
    const texels = new format.ArrayType(height * width * format.lanes);
    gl.bindFramebuffer(gl.FRAMEBUFFER, framebuffer);
    gl.readPixels(0, 0, width, height, format.layout, format.type, texels);
    const errorCode = gl.getError();
    if (isLost()) throw new Error("The browser has reset the GPU.");
    if (errorCode) throw new Error(errorCode === gl.OUT_OF_MEMORY ? "The GPU is out of memory." : `WebGL error ${errorCode}.`);
    return texels.buffer;
  }

  const isLost = () => gl.isContextLost();
  return { createArrayTexture, uploadArray, getTarget, createKernel, waitUntilIdle, readTarget, isLost };
}
