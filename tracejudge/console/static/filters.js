// After Back, a browser may show the page as it was left, with boxes that were changed for the next search.
addEventListener("pageshow", (event) => event.persisted && document.querySelector("form.filters")?.reset());
