// Fetching a map's large parts. A request fails when the connection is cut, or when the server has dropped the file
// between two runs of the page, so every caller must expect null.

/** @import { BaseMap } from "./payloads.js" */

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

/** @param {string} url */
export function loadBaseMap(url) {
  return load(url, async (response) => {
    /** @type {BaseMap} */
    const base = await response.json();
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
