// An element with data-key is reached by that letter: a form opens, a link is followed.
const firstField = (panel) => panel.querySelector("input:not([type=hidden]), textarea, button");

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") return document.activeElement.blur();
  if (event.target.closest("input, textarea, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const target = [...document.querySelectorAll("[data-key]")].find((element) => element.dataset.key === event.key);
  if (!target) return;
  event.preventDefault();
  if (target.tagName !== "DETAILS") return target.click();
  target.open = true;
  firstField(target).focus();
});

for (const button of document.querySelectorAll("[data-fill]")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    button.form.elements[button.dataset.fill].value = button.value;
    button.form.elements.source.focus();
  });
}
