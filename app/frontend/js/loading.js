// Fetching a map's large parts. A request fails when the connection is cut, or when the server has dropped the file
// between two runs of the page, so every caller must expect null.

/** @import { PackedMap, PackedPoints } from "./payloads.js" */
/** @typedef {ReturnType<typeof unpack>} PointSet */
/** @typedef {Omit<PackedMap, "test_set" | "outlier_set"> & { test_set: PointSet, outlier_set: PointSet }} BaseMap */

const KEPT_SPRITE_SHEETS = 3;
/** @type {Map<string, Promise<ImageBitmap | null>>} The last few, decoded, by address. */
const spriteSheets = new Map();

/**
 * @template T
 * @param {string} url
 * @param {(response: Response) => Promise<T>} decode
 */
async function load(url, decode) {
  try {
    const response = await fetch(url);
    return response.ok ? await decode(response) : null;
  } catch {
    return null;
  }
}

/** @param {string} base64 */
function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return bytes.buffer;
}

/** @param {PackedPoints} packed */
function unpack({ key, title, class_names, training_from, ...columns }) {
  const flat = new Float32Array(bytesOf(columns.places));
  const all = Array.from({ length: flat.length / 2 }, (_, n) => n);
  return {
    key,
    title,
    class_names,
    training_from: training_from ?? Infinity,
    all,
    places: all.map((n) => [flat[2 * n], flat[2 * n + 1]]),
    labels: new Int32Array(bytesOf(columns.labels)),
    predicted: new Int32Array(bytesOf(columns.predicted)),
    confidence: new Float32Array(bytesOf(columns.confidence)),
    outlier: new Uint8Array(bytesOf(columns.outlier)),
  };
}

/** @param {string} url */
export function loadBaseMap(url) {
  return load(url, async (response) => {
    /** @type {PackedMap} */
    const packed = await response.json();
    /** @type {BaseMap} */
    const base = { ...packed, test_set: unpack(packed.test_set), outlier_set: unpack(packed.outlier_set) };
    const fieldImage = base.field && Object.assign(new Image(), { src: base.field.url });
    await fieldImage?.decode();
    return { base, fieldImage };
  });
}

/** @param {string} url */
export async function loadSprites(url) {
  if (!spriteSheets.has(url)) {
    spriteSheets.set(url, load(url, async (response) => createImageBitmap(await response.blob())));
    for (const old of [...spriteSheets.keys()].slice(0, -KEPT_SPRITE_SHEETS)) spriteSheets.delete(old);
  }
  const sheet = await spriteSheets.get(url);
  if (!sheet) spriteSheets.delete(url); // so that the next thumbnail asks again
  return sheet;
}
