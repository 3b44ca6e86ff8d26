// Keeps the page's settings in the address bar. They add no entry to the history, so Back always leaves the page.

/** @import { AddressData } from "./payloads.js" */

export class Address {
  /** @param {AddressData} data */
  update({ path, query }) {
    if (location.pathname.replace(/\/$/, "") !== path.replace(/\/$/, "")) return; // the user has left that page
    const embedding = location.search.slice(1).split("&").filter((part) => /^embed(_options)?=/.test(part)); // Streamlit's own
    const search = [query, ...embedding].filter(Boolean).join("&");
    history.replaceState(history.state, "", search ? `${location.pathname}?${search}` : location.pathname);
  }
}
