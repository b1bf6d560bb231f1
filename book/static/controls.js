// Keeps the keyboard's place when the theme's controls are used, and closes the phone's drawers.
document.addEventListener("DOMContentLoaded", () => {
  // Copying moves the focus to a hidden text area, and then removes that.
  document.addEventListener("click", (event) => {
    const button = event.composedPath().find((node) => node.matches?.(".copybtn"));
    button?.focus({ preventScroll: true });
  });

  // The theme blurs these on a click, to hide their tooltips. A key's click has a count of 0.
  const BLURRED = ".primary-toggle, .secondary-toggle, .theme-switch-button, .search-button";
  document.addEventListener(
    "click",
    ({ target, detail }) => {
      const button = target.closest(BLURRED);
      if (!button || detail) return;
      button.blur = () => {};
      setTimeout(() => delete button.blur);
    },
    { capture: true },
  );

  // A link to a place on this page loads nothing, so its drawer would stay open.
  for (const drawer of document.querySelectorAll("dialog[id$='-sidebar-modal']")) {
    drawer.addEventListener("click", ({ target }) => {
      const link = target.closest("a[href]");
      if (!link) return;
      const place = link.pathname === location.pathname && document.getElementById(link.hash.slice(1));
      // The theme returns the focus to the menu button. The reader wants it at their choice.
      if (place) drawer.addEventListener("close", () => arriveAt(place), { once: true });
      drawer.close();
    });
  }

  function arriveAt(place) {
    place.tabIndex = -1;
    place.focus({ preventScroll: true });
    place.scrollIntoView();
  }
});
