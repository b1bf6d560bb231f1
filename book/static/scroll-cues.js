// Whatever scrolls sideways gets a cue above it and a tab stop, for as long as it scrolls.
document.addEventListener("DOMContentLoaded", () => {
  const BOXES = "pre, .pst-scrollable-table-container, .cell_output .output, div.math";
  const cues = new Map();

  function shade(box) {
    const hidden = box.scrollWidth - box.clientWidth - box.scrollLeft;
    box.classList.toggle("more-to-the-right", hidden > 1);
  }

  function update(box) {
    if (box.scrollWidth > box.clientWidth) {
      if (!cues.get(box).isConnected) box.before(cues.get(box));
      box.tabIndex = 0;
    } else {
      cues.get(box).remove();
    }
    shade(box);
  }

  // A box changes size when the window does, and when its dropdown opens. A cue resizes the
  // boxes around it, so it is added after the observer has returned.
  const observer = new ResizeObserver((entries) =>
    requestAnimationFrame(() => entries.forEach(({ target }) => update(target))),
  );
  for (const box of document.querySelectorAll(`article :is(${BOXES})`)) {
    const cue = document.createElement("div");
    cue.className = "scroll-cue";
    cue.textContent = "Scroll sideways for more →";
    cue.setAttribute("aria-hidden", "true");
    cues.set(box, cue);
    box.addEventListener("scroll", () => shade(box), { passive: true });
    observer.observe(box);
  }
});
