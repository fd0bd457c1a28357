// The tensors of an exported page. `payload.py` describes their streams.

// Returns the matrix in compressed sparse rows: `entries` has a slice index and a value for each
// non-zero, and those of position p run from starts[p] to starts[p + 1].
function readSparseMatrix(readInteger, positionCount, sliceCount) {
  const readList = (length) => new Uint32Array(length).map(readInteger);
  const accumulateGaps = (gaps) => {
    for (let i = 1; i < gaps.length; i++) gaps[i] += gaps[i - 1] + 1;
    return gaps;
  };
  const [valueCount, occupiedCount] = readList(2);
  const palettes = [...readList(sliceCount)].map((size) => new Float32Array(accumulateGaps(readList(size)).buffer));
  const positions = accumulateGaps(readList(occupiedCount));
  const starts = new Int32Array(positionCount + 1);
  for (const position of positions) starts[position + 1] = readInteger() + 1;
  for (let position = 0; position < positionCount; position++) starts[position + 1] += starts[position];
  const entries = new Float32Array(2 * valueCount);
  for (const position of positions) {
    for (let i = starts[position], sliceIndex = -1; i < starts[position + 1]; i++) {
      entries[2 * i] = sliceIndex += readInteger() + 1;
    }
  }
  for (let i = 0; i < entries.length; i += 2) {
    const symbol = readInteger();
    entries[i + 1] = (symbol & 1 ? -1 : 1) * palettes[entries[i]][symbol >> 1];
  }
  return { starts, entries };
}

// Returns the orthonormal inverse DCT-II of `spectrum`, along an axis of `size` elements that are `step` apart.
function invertDct(spectrum, size, step) {
  const cosines = new Float64Array(4 * size).map((_, i) => Math.cos((Math.PI * i) / (2 * size)));
  const values = new Float64Array(spectrum.length);
  spectrum.forEach((coefficient, index) => {
    const frequency = Math.floor(index / step) % size;
    const amplitude = coefficient * Math.sqrt((frequency ? 2 : 1) / size);
    for (let j = 0; amplitude && j < size; j++) {
      values[index + (j - frequency) * step] += amplitude * cosines[(frequency * (2 * j + 1)) % cosines.length];
    }
  });
  return values;
}

function readSmallTensor(readInteger, { shape, sliceCount, isSpectrum }) {
  let values = new Float64Array(shape.reduce((product, size) => product * size));
  const sliceLength = values.length / sliceCount;
  const { starts, entries } = readSparseMatrix(readInteger, sliceLength, sliceCount);
  for (let position = 0; position < sliceLength; position++) {
    for (let i = starts[position]; i < starts[position + 1]; i++) {
      values[entries[2 * i] * sliceLength + position] = entries[2 * i + 1];
    }
  }
  if (isSpectrum) values = invertDct(invertDct(values, shape.at(-1), 1), shape.at(-2), shape.at(-1));
  return { shape, values };
}

function readPlaneTensor(readInteger, { levelShapes, sliceCount }) {
  const positionCount = levelShapes.reduce((sum, [height, width]) => sum + height * width, 0);
  return { levelShapes, rank: sliceCount, ...readSparseMatrix(readInteger, positionCount, sliceCount) };
}

// Returns a Map from each record's index to its tensor.
export function readTensors(records, bytes) {
  let offset = 0;
  function readInteger() {
    let value = 0;
    for (let factor = 1; ; factor *= 128) {
      const byte = bytes[offset++];
      value += (byte & 127) * factor;
      if (!(byte & 128)) return value;
    }
  }
  const readTensor = (record) => (record.levelShapes ? readPlaneTensor : readSmallTensor)(readInteger, record);
  return new Map(records.map((record) => [record.index, readTensor(record)]));
}

// Returns the entry of a (..., rows, cols) table at the view [row, col], bilinear, as a flat vector.
export function interpolateTable({ shape, values }, view) {
  const [rows, cols] = shape.slice(-2);
  const [row, col] = [Math.min(view[0], rows - 1), Math.min(view[1], cols - 1)];
  const interpolate = (position, getValue) => {
    const first = getValue(Math.floor(position));
    return first + (getValue(Math.ceil(position)) - first) * (position % 1);
  };
  return new Float64Array(values.length / (rows * cols)).map((_, element) =>
    interpolate(row, (i) => interpolate(col, (j) => values[(element * rows + i) * cols + j])),
  );
}
