// Keys and bulk selection. Every key presses a button that is on the page, so nothing depends on this script.
const items = [...document.querySelectorAll("[data-item]")];
const boxes = [...document.querySelectorAll("input.select")];
const all = document.querySelector("#select-all");
const bulk = document.querySelector("#bulk");
const selected = () => boxes.filter((box) => box.checked).length;
const current = () => document.activeElement.closest("[data-item]");

function showSelection() {
  if (!all) return;
  all.checked = selected() === boxes.length;
  all.indeterminate = selected() > 0 && !all.checked;
  document.querySelector("#selected").textContent = selected() ? `${selected()} selected` : "Select all";
}

function goTo(place) {
  const item = items[Math.max(0, Math.min(place, items.length - 1))];
  item?.focus({ preventScroll: true });
  item?.scrollIntoView({ block: "nearest" });
}

function press(key) {
  const marked = `[data-key="${CSS.escape(key)}"]`;
  const target =
    (selected() && bulk.querySelector(marked)) ||
    current()?.querySelector(marked) ||
    document.querySelector(`${marked}[data-anywhere]`);
  if (!target) return false;
  target.type === "search" ? target.focus() : target.click();
  if (target.tagName === "SUMMARY") target.parentNode.querySelector("textarea").focus();
  return true;
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("textarea, select, input:not([type=checkbox])")) {
    if (event.key === "Escape") current() ? current().focus() : event.target.blur();
  } else if (event.key === "j" || event.key === "k") {
    goTo(items.indexOf(current()) + (event.key === "j" ? 1 : -1));
  } else if (!event.repeat && press(event.key)) {
    event.preventDefault();
  }
});

document.addEventListener("change", (event) => {
  if (event.target === all) boxes.forEach((box) => (box.checked = all.checked));
  showSelection();
});

// After a decision, go on from the same place in the list.
document.addEventListener("submit", (event) => {
  sessionStorage.setItem("place", items.indexOf(event.target.closest("[data-item]") ?? current()));
});
const place = Number(sessionStorage.getItem("place") ?? -1);
sessionStorage.removeItem("place");
if (place >= 0 && document.querySelector(".notice.done")) goTo(place);

document.querySelectorAll("[data-scripted]").forEach((element) => (element.hidden = false));
showSelection();
