// Brings each {error-box} to life.
document.addEventListener("DOMContentLoaded", () => {
  const TYPING_PAUSE_MS = 250;
  // A text area takes seconds to lay out megabytes, so it shows only the end of a longer paste.
  const MOST_SHOWN = 50_000;

  for (const box of document.querySelectorAll(".error-box")) {
    const input = box.querySelector("textarea");
    const note = box.querySelector(".error-box-footer span");
    const usualNote = note.textContent;
    const answer = new Answer();
    box.append(answer.element);
    let timer;

    function update(text = input.value) {
      clearTimeout(timer);
      const isCut = text !== input.value;
      note.textContent = isCut ? "The whole log was read. Only its end is shown." : usualNote;
      if (text.trim()) answer.show(rankSymptoms(text, SYMPTOM_INDEX));
      else answer.clear();
    }

    input.addEventListener("input", ({ inputType }) => {
      clearTimeout(timer);
      timer = setTimeout(update, inputType === "insertFromPaste" ? 0 : TYPING_PAUSE_MS);
    });
    input.addEventListener("paste", (event) => {
      const text = event.clipboardData.getData("text/plain");
      if (text.length <= MOST_SHOWN) return;
      event.preventDefault();
      input.value = text.slice(-MOST_SHOWN);
      update(text);
    });
    box.querySelector("button").addEventListener("click", () => {
      input.value = "";
      update();
      input.focus();
    });
    // After Back, the browser restores the text but not the answer.
    window.addEventListener("pageshow", ({ persisted }) => persisted || setTimeout(update));
  }
});
