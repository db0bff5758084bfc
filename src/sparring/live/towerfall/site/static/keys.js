// Decides whether a key is for the control that has the focus, or for the game or the player.

let tabbed = false; // whether the focus last moved by the keyboard, and not by a click
addEventListener("keydown", ({ key }) => (tabbed ||= key === "Tab"), true);
addEventListener("pointerdown", () => (tabbed = false), true);

/** A list or a button keeps its keys only for someone who reached it with Tab. */
export function isForControl({ target, key, ctrlKey, metaKey, altKey }) {
  if (ctrlKey || metaKey || altKey) return true;
  if (target.matches("input:not([type=range]), dialog, dialog *")) return true;
  const own = key === " " ? "button, select" : /^(Arrow|Home)/.test(key) && "select";
  return tabbed && Boolean(own) && target.matches(own);
}

/** Keeps the key from a control that was clicked. Some browsers press a button as a key rises. */
export function claim(event, element) {
  event.preventDefault();
  if (!tabbed) element.focus({ preventScroll: true });
}
