// Ties the commands to their buttons and keys, and lists the shortcuts.

import { COMMANDS, GROUPS } from "./commands.js";
import { $, on, say, state } from "./state.js";

const NAMES = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc", Delete: "Del" };
const MAC = /Mac/.test(navigator.userAgent);

const shown = (key) => (MAC ? key.replace("Ctrl+", "⌘") : key);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function keyOf(event) {
  const name = NAMES[event.key] ?? (event.key.length === 1 ? event.key.toUpperCase() : event.key);
  const shift = event.shiftKey && /^[A-Z]/.test(name); // A symbol such as ? has its Shift in it.
  return `${event.ctrlKey || event.metaKey ? "Ctrl+" : ""}${shift ? "Shift+" : ""}${name}`;
}

function onKey(event) {
  const ownKey = event.target.matches("input, select") ? /^(Arrow|Home|End|Enter)/ : event.target.matches("button") && /^Enter/;
  if (event.altKey || document.querySelector("dialog[open]") || (ownKey && ownKey.test(event.key))) return;
  const commands = Object.values(COMMANDS).filter(({ keys }) => keys?.includes(keyOf(event)));
  if (!commands.length) return;
  event.preventDefault();
  const command = commands.find(({ unless }) => !unless?.());
  if (event.repeat && !command?.repeats) return;
  if (command) command.run();
  else say(commands.at(-1).unless());
}

function listShortcuts() {
  for (const [title, commands] of Object.entries(GROUPS)) {
    const rows = Object.values(commands).map(({ help, keys = [], gesture }) => {
      const ways = [gesture, keys[0]].filter(Boolean).map((key) => element("kbd", shown(key)));
      return element("div", element("span", help), ...ways);
    });
    $("shortcuts").append(element("section", element("h3", title), ...rows));
  }
}

function showButton(button) {
  const name = button.dataset.do;
  const { unless, pressed, help, keys } = COMMANDS[name];
  const reason = unless?.();
  const step = (name === "undo" || name === "redo") && state.status[name];
  button.disabled = Boolean(reason);
  button.title = reason || `${help}${step ? `: ${step}` : ""}${keys ? ` (${shown(keys[0])})` : ""}`;
  if (pressed) button.ariaPressed = pressed();
}

export function startControls() {
  const buttons = document.querySelectorAll("[data-do]");
  for (const button of buttons) {
    const { keys, run } = COMMANDS[button.dataset.do];
    if (keys && !("quiet" in button.dataset)) button.append(element("kbd", shown(keys[0])));
    button.addEventListener("mousedown", (event) => event.preventDefault());
    button.addEventListener("click", () => run());
  }
  // A control that the mouse has used must not keep the keys, which belong to the image.
  $("contrast").addEventListener("pointerup", (event) => event.target.matches("input, button") && event.target.blur());
  addEventListener("change", (event) => event.target.matches("select") && event.target.blur());
  addEventListener("keydown", onKey);
  on("state", () => buttons.forEach(showButton));
  listShortcuts();
}
