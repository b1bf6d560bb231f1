// A figure shrinks to fit a phone, so each one links to its image at full size.
document.addEventListener("DOMContentLoaded", () => {
  for (const image of document.querySelectorAll("article figure > img")) {
    const link = document.createElement("a");
    link.href = image.src;
    link.className = "full-size";
    image.replaceWith(link);
    link.append(image);
  }
});
