// Keeps the page's settings in the address bar. They add no entry to the history, so Back always leaves the page.
// It also mends what Streamlit forgets between pages: the scroll, the theme, and to close a phone's menu.

/** @import { AddressData } from "./payloads.js" */

const MAIN = '[data-testid="stMain"]';
const SETTLING_MILLISECONDS = 3000; // a page that comes back grows for a while
const themeKey = (/** @type {string} */ path) => `stActiveTheme-${path}-v2`;
const THEME = themeKey(new URL(performance.getEntriesByType("navigation")[0].name).pathname); // the one that Streamlit writes

/** @type {Map<string, number>} By path. */
const scrolls = new Map();
/** @type {string[]} */
let paths = [];
let shown = "";
let restoring = 0;

function restoreScroll() {
  const [top, until] = [scrolls.get(location.pathname) ?? 0, performance.now() + SETTLING_MILLISECONDS];
  stopRestoring();
  restoring = setInterval(() => {
    document.querySelector(MAIN)?.scrollTo({ top });
    if (shown === location.pathname && performance.now() > until) stopRestoring();
  }, 50);
}

function stopRestoring() {
  clearInterval(restoring);
  restoring = 0;
}

/** Streamlit keeps the theme only for the page at which a visit began. */
function shareTheme() {
  const theme = localStorage.getItem(THEME);
  if (theme) for (const path of paths) localStorage.setItem(themeKey(path), theme);
}

addEventListener("popstate", restoreScroll);
for (const kind of ["wheel", "pointerdown", "keydown"]) addEventListener(kind, stopRestoring, true);
addEventListener("click", () => setTimeout(shareTheme), true);
addEventListener("click", ({ target }) => {
  if (!(target instanceof Element && target.closest('[data-testid="stSidebarNavLink"]'))) return;
  setTimeout(() => /** @type {HTMLElement | null} */ (document.querySelector('[data-testid="stSidebarCollapseButton"] button'))?.click());
});
for (const kind of ["pointerdown", "keydown"]) {
  // Any of these may leave the page, and Streamlit scrolls to the top before it changes the address.
  addEventListener(kind, () => scrolls.set(location.pathname, document.querySelector(MAIN)?.scrollTop ?? 0), true);
}

/** What follows the # in the address: settings that only the browser knows. */
export const fragment = () => new URLSearchParams(location.hash.slice(1));

/**
 * @param {string} name
 * @param {string | null} value
 */
export function keepInFragment(name, value) {
  const settings = fragment();
  if (settings.get(name) === value) return;
  if (value === null) settings.delete(name);
  else settings.set(name, value);
  history.replaceState(history.state, "", `${location.pathname}${location.search}${settings.size ? `#${settings}` : ""}`);
}

export class Address {
  /** @param {AddressData} data */
  update(data) {
    if (location.pathname.replace(/\/$/, "") !== data.path.replace(/\/$/, "")) return; // the user has left that page
    [shown, paths] = [location.pathname, data.paths];
    const embedding = location.search.slice(1).split("&").filter((part) => /^embed(_options)?=/.test(part)); // Streamlit's own
    const search = [data.query, ...embedding].filter(Boolean).join("&");
    history.replaceState(history.state, "", `${location.pathname}${search && `?${search}`}${location.hash}`);
  }
}

/** An unseen part that brings an element onto the screen. */
export class Reveal {
  /** @param {{ selector: string }} data */
  update({ selector }) {
    requestAnimationFrame(() => document.querySelector(selector)?.scrollIntoView({ block: "nearest", behavior: "smooth" }));
  }
}
