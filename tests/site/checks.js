// What is wrong with the page as drawn, as a list of [check, detail].
async () => {
  const CONTRAST = 4.5; // WCAG AA
  const OUTPUT_LINES = 30;
  const PHONE = 390;
  const LAPTOP = 1280;
  // A chapter's figure has 11-point labels at 130 dpi. At this scale they are 11 pixels high.
  const LEGIBLE_SCALE = 0.55;

  const article = document.querySelector("article");
  const faults = [];
  const style = getComputedStyle;
  const quote = (node) => JSON.stringify(node.textContent.trim().slice(0, 50));
  const lineage = (element) => (element ? [element, ...lineage(element.parentElement)] : []);

  for (const output of article.querySelectorAll(".cell_output")) {
    const lines = [...output.querySelectorAll("pre")]
      .filter((pre) => pre.checkVisibility())
      .flatMap((pre) => pre.textContent.trimEnd().split("\n")).length;
    if (lines > OUTPUT_LINES) faults.push(["unfolded", `${lines} lines from ${quote(output)}`]);
  }
  // The other checks cover what is folded too.
  for (const fold of article.querySelectorAll("details")) fold.open = true;
  // The page takes a few frames to notice what now scrolls.
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  for (const fadeIn of article.getAnimations({ subtree: true })) fadeIn.finish();

  const scrolls = (box) =>
    box.scrollWidth > box.clientWidth && ["auto", "scroll"].includes(style(box).overflowX);
  for (const box of [...article.querySelectorAll(":not(span, textarea)")].filter(scrolls)) {
    const cue = box.previousElementSibling;
    if (!cue?.matches(".scroll-cue") || !cue.checkVisibility()) faults.push(["cue", quote(box)]);
    if (box.tabIndex < 0) faults.push(["keyboard", `${quote(box)} scrolls and has no tab stop`]);
    const holds = (tag) => box.matches(`${tag}, :has(${tag})`);
    if (innerWidth >= LAPTOP && holds("pre")) faults.push(["code scrolls", quote(box)]);
    if (innerWidth <= PHONE && holds("table")) faults.push(["wide table", quote(box)]);
  }

  for (const image of article.querySelectorAll("img")) {
    const name = image.src.split("/").pop();
    const caption = image.closest("figure")?.querySelector("figcaption");
    const scale = image.width / image.naturalWidth;
    if (!image.naturalWidth) faults.push(["image", `${name} did not load`]);
    // Where there is no alt text, Sphinx writes the file's path.
    if (!image.alt.trim() || image.alt.endsWith(name)) faults.push(["alt", name]);
    if (!caption?.textContent.trim()) faults.push(["caption", name]);
    if (scale < LEGIBLE_SCALE && image.closest("a")?.href !== image.src)
      faults.push(["illegible", `${name} is at ${scale.toFixed(2)} and does not open`]);
  }

  const texts = new Set();
  const walker = document.createTreeWalker(article, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    const { data, parentElement } = walker.currentNode;
    const visible = { opacityProperty: true, visibilityProperty: true };
    if (data.trim() && parentElement.checkVisibility(visible)) texts.add(parentElement);
  }
  // A stacked table's header row is only for screen readers.
  for (const row of article.querySelectorAll("tr")) {
    if (style(row).clipPath === "none") continue;
    for (const element of row.querySelectorAll("*")) texts.delete(element);
  }

  const { scrollWidth, clientWidth } = document.documentElement;
  if (scrollWidth > clientWidth) faults.push(["overflow", `the page is ${scrollWidth} px wide`]);
  const range = document.createRange();
  for (const element of [...texts, ...article.querySelectorAll("img")]) {
    const box = lineage(element).find((e) => e === article || style(e).overflowX !== "visible");
    if (box !== article && ["auto", "scroll"].includes(style(box).overflowX)) continue;
    range.selectNode(element);
    const excess = range.getBoundingClientRect().right - box.getBoundingClientRect().right;
    if (excess > 1) faults.push(["overflow", `${quote(element)} by ${Math.round(excess)} px`]);
  }

  // A canvas resolves every syntax of colour, and blends the translucent ones.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colour, opacity = 1) => {
    Object.assign(canvas, { fillStyle: colour, globalAlpha: opacity });
    canvas.fillRect(0, 0, 1, 1);
  };
  const luminance = () => {
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data]
      .map((value) => value / 255)
      .map((value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const faint = new Map(); // one example for each colour and ratio
  for (const element of texts) {
    const layers = lineage(element).reverse().map((e) => style(e));
    const { color } = style(element);
    paint("white");
    for (const layer of layers) paint(layer.backgroundColor);
    const ground = luminance() + 0.05;
    paint(color, layers.reduce((product, layer) => product * layer.opacity, 1));
    const ink = luminance() + 0.05;
    const ratio = Math.max(ink / ground, ground / ink);
    if (ratio < CONTRAST) faint.set(`${color} at ${ratio.toFixed(2)}:1`, element);
  }
  for (const [key, element] of faint) faults.push(["contrast", `${key} in ${quote(element)}`]);

  return faults;
}
