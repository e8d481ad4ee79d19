// Guards the labelling form against a double tap, and keeps an unsent note through Back and reload.

const form = document.querySelector("#label-form");
if (form) {
  const choices = form.querySelector(".choices");
  const [pause] = choices.getAnimations();
  const note = form.elements.note;
  // The key includes what is saved, so that a draft lapses once it has been saved, and outlives a save that failed.
  const saved = choices.querySelector("[aria-current]")?.value;
  const draft = JSON.stringify([location.pathname, form.elements.labeller.value, saved, note.defaultValue]);

  note.value = sessionStorage.getItem(draft) ?? note.value;
  note.addEventListener("input", () => sessionStorage.setItem(draft, note.value));

  form.addEventListener("submit", (event) => {
    if (pause?.playState === "running") return event.preventDefault();
    // A second tap can also come before the next page does.
    pause?.play();
  });
}
