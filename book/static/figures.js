// A figure shrinks to fit the page, so each one opens enlarged, in a viewer that pans.
document.addEventListener("DOMContentLoaded", () => {
  const LEAST_ZOOM = 1.5;
  const images = document.querySelectorAll("article figure > img");
  if (!images.length) return;

  const viewer = document.createElement("dialog");
  viewer.className = "figure-viewer";
  viewer.ariaLabel = "Enlarged figure";
  viewer.innerHTML = `
    <header><span>Drag or scroll to move around</span><button type="button">Close</button></header>
    <div tabindex="0" role="group" aria-label="The figure. Arrow keys move it" autofocus></div>`;
  document.body.append(viewer);
  const pane = viewer.querySelector("div");

  function open(image) {
    const { src, alt, naturalWidth, width } = image;
    const enlarged = Object.assign(new Image(), { src, alt, draggable: false });
    enlarged.width = Math.max(naturalWidth, LEAST_ZOOM * width);
    pane.replaceChildren(enlarged);
    viewer.showModal();
    pane.scrollTo(0, 0);
    // Safari does not focus a link that is tapped, so the dialog would not return to it.
    const back = () => image.parentElement.focus({ preventScroll: true });
    viewer.addEventListener("close", back, { once: true });
  }

  viewer.querySelector("button").addEventListener("click", () => viewer.close());
  // Sphinx cancels the browser's own handling of Escape.
  viewer.addEventListener("keydown", ({ key }) => key === "Escape" && viewer.close());
  // A finger scrolls the pane by itself, and a mouse does not.
  pane.addEventListener("pointermove", ({ pointerType, buttons, movementX, movementY }) => {
    if (pointerType === "mouse" && buttons === 1) pane.scrollBy(-movementX, -movementY);
  });

  for (const image of images) {
    const link = document.createElement("a");
    Object.assign(link, { href: image.src, className: "full-size", ariaHasPopup: "dialog" });
    image.replaceWith(link);
    link.append(image);
    link.addEventListener("click", (event) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return; // a new tab or window
      event.preventDefault();
      open(image);
    });
  }
});
