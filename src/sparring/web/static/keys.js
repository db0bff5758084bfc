// Decides whether a key is for the control that has the focus, or for the game or the player.

const isChord = ({ ctrlKey, metaKey, altKey }) => ctrlKey || metaKey || altKey;

let tabbed = false; // whether the focus last moved by the keyboard, and not by a click
addEventListener("keydown", (event) => (tabbed ||= event.key === "Tab" && !isChord(event)), true);
addEventListener("pointerdown", () => (tabbed = false), true);

/** A list or a button keeps its keys only for someone who reached it with Tab. */
export function isForControl(event) {
  const { target, key } = event;
  if (isChord(event)) return true;
  if (target.matches("input:not([type=range]), dialog, dialog *")) return true;
  const own = key === " " ? "button, select" : /^(Arrow|Home)/.test(key) && "select";
  return tabbed && Boolean(own) && target.matches(own);
}

/** Whether it would change a list that was only clicked, as E, beside W, would pick `expert`. */
export const isStray = ({ target, key }) =>
  !tabbed && target.matches("select") && /^(.|Home|End|Page.*)$/u.test(key);

/** Keeps the key from a control that was clicked. Some browsers press a button as a key rises. */
export function claim(event, element) {
  event.preventDefault();
  if (!tabbed) element.focus({ preventScroll: true });
}
