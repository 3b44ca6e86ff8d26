// Streamlit runs this script from a blob, where a relative import has nothing to be relative to.

/** @param {import("./js/mount.js").Component} component */
export default async function load(component) {
  /** @type {typeof import("./js/mount.js") | null} */
  const scripts = await import(new URL(component.data.entry, location.href).href).catch(() => null);
  if (scripts) return scripts.mount(component);
  // A browser never asks a second time for a module that it failed to fetch.
  const className = "gv-notice gv-problem";
  const textContent = "The connection was cut while this part was loading. Reload the page.";
  if (component.parentElement.querySelector(".gv-problem")) return;
  component.parentElement.append(Object.assign(document.createElement("p"), { className, textContent }));
}
