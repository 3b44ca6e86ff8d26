// ←, →, Home, End and Space work the player wherever the focus is, unless the user is working a control by keyboard: having tabbed to
// it, or while typing in it. A slider that was dragged, or a list that was chosen from, keeps the focus but not the keys.

const TEXT_FIELDS = "textarea, input:not([type=range], [type=radio], [type=checkbox])";
const CONTROLS = "input, textarea, select, [role=slider], [role=combobox], [role=listbox], [role=radiogroup], [role=toolbar]";

/** @type {(event: Event, selector: string) => boolean} */
const isWithin = ({ target }, selector) => target instanceof Element && target.closest(selector) !== null;

/**
 * @param {HTMLElement} owner listening ends once it has left the page
 * @param {Record<string, (() => void) | undefined>} actions by key
 */
export function listenToKeys(owner, actions) {
  const listening = new AbortController();
  const options = { capture: true, signal: listening.signal };
  let byKeyboard = false;
  const press = (/** @type {KeyboardEvent} */ event) => {
    if (!owner.isConnected) return listening.abort();
    if (event.key === "Tab") byKeyboard = true;
    else if (isWithin(event, TEXT_FIELDS) && !(event.key in actions)) byKeyboard = event.key !== "Enter";
    const action = actions[event.key];
    if (!action || event.altKey || event.metaKey || event.ctrlKey || isWithin(event, "[role=menu]")) return;
    if (byKeyboard && isWithin(event, event.key === " " ? `${CONTROLS}, button, summary, a` : CONTROLS)) return;
    event.preventDefault();
    event.stopPropagation();
    action();
  };
  addEventListener("pointerdown", (event) => (byKeyboard = isWithin(event, TEXT_FIELDS)), options);
  addEventListener("keydown", press, options);
}
