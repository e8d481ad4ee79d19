// A control with aria-keyshortcuts is worked by that key. Every page also works without this script.

const isField = (element) => element.matches("input, textarea, select");

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if (isField(event.target)) {
    const endsNote = event.key === "Enter" && !event.shiftKey && event.target.matches("textarea");
    if (event.key === "Escape" || endsNote) {
      event.preventDefault();
      event.target.blur();
    }
    return;
  }
  // A key that is held down must not label one trace after another.
  if (event.repeat) return;
  const control = document.querySelector(`[aria-keyshortcuts="${CSS.escape(event.key.toLowerCase())}"]`);
  if (!control) return;
  event.preventDefault();
  if (isField(control)) control.focus();
  else control.click();
});
