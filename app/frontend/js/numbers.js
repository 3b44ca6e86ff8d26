// Small pieces of arithmetic for drawing.

/** @type {(value: number, low: number, high: number) => number} */
export const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/**
 * Round numbers between `low` and `high`, about `count` of them.
 * @param {number} low
 * @param {number} high
 * @param {number} count
 */
export function ticks(low, high, count) {
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, n) => +((first + n) * step).toPrecision(10));
}

/** @type {(confidence: number) => string} As `confidence_text` in gaussviz/formats.py. */
export const confidenceText = (confidence) => (confidence < 0.001 ? "under 0.001" : (Math.floor(1000 * confidence + 1e-6) / 1000).toFixed(3));
