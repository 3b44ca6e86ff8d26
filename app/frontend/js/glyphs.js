// Each class's marker. app/widgets/html.py assigns the same ones.

const GLYPHS = "●■▲◆▼■▲◆▼●";

/** With more classes than this, colours repeat too often for a legend. */
export const MANY_CLASSES = 12;

/** @type {Record<string, number[][] | undefined>} Outlines of the markers that are not round. */
export const CORNERS = {
  "■": [[-0.9, -0.9], [0.9, -0.9], [0.9, 0.9], [-0.9, 0.9]],
  "▲": [[0, -1.3], [1.2, 0.9], [-1.2, 0.9]],
  "◆": [[0, -1.3], [1.3, 0], [0, 1.3], [-1.3, 0]],
  "▼": [[0, 1.3], [1.2, -0.9], [-1.2, -0.9]],
};

/**
 * Each further ten classes pair the colours with the shapes in another way.
 * @param {number} index
 */
export function glyphOf(index) {
  return GLYPHS[(index + Math.floor(index / GLYPHS.length)) % GLYPHS.length];
}
