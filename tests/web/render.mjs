// Usage: node render.mjs MODEL.onnx INPUT_AS_JSON. Prints the pixels as JSON.
import { readFileSync } from "node:fs";
import * as ort from "onnxruntime-web";

ort.env.wasm.numThreads = 1;
const session = await ort.InferenceSession.create(readFileSync(process.argv[2]));
const coordinates = JSON.parse(process.argv[3]);
const [inputName] = session.inputNames;
const shape = inputName === "view" ? [2] : [coordinates.length, 4];
const input = new ort.Tensor("float32", coordinates.flat(), shape);
const { pixels } = await session.run({ [inputName]: input });
console.log(JSON.stringify(Array.from(pixels.data)));
