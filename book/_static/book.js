// What the page does beyond the theme: fit or mark wide content, enlarge figures, show where a link lands,
// and give a downloaded notebook the site's address.

const SMALLEST_FORMULA = 0.8;
const overflows = (element) => element.scrollWidth > element.clientWidth + 2;

// A formula cut off at the edge can read as a false one. Shrink it a little, or else say that it scrolls.
function fitWideContent() {
  document.querySelectorAll(".scroll-cue").forEach((cue) => cue.remove());
  for (const formula of document.querySelectorAll("article div.math mjx-container")) {
    formula.style.zoom = "";
    const room = formula.clientWidth / (formula.querySelector("mjx-math").offsetWidth + 4);
    if (room > 0 && room < 1) formula.style.zoom = Math.max(room, SMALLEST_FORMULA);
  }
  for (const inline of document.querySelectorAll("article span.math")) {
    const line = inline.closest("p, li, td, th, dd, div");
    inline.classList.toggle("wide", inline.querySelector("mjx-math")?.offsetWidth > line.clientWidth);
  }
  for (const element of document.querySelectorAll("article :is(div, pre, table, span.wide, mjx-container)")) {
    if (overflows(element) && /auto|scroll/.test(getComputedStyle(element).overflowX)) {
      const cue = Object.assign(document.createElement("span"), { className: "scroll-cue" });
      cue.textContent = "scroll sideways for the rest →";
      element.after(cue);
    }
  }
}

function enlarge(image) {
  const dialog = Object.assign(document.createElement("dialog"), { className: "enlarged" });
  const close = Object.assign(document.createElement("button"), { textContent: "Close" });
  const copy = Object.assign(new Image(), { src: image.src, alt: image.alt });
  copy.style.setProperty("--natural", `${image.naturalWidth}px`);
  dialog.append(close, copy);
  dialog.addEventListener("click", () => dialog.close());
  // An entry in the history, so that Back closes the figure and stays in the chapter.
  history.pushState({ enlarged: true }, "");
  dialog.addEventListener("close", () => {
    dialog.remove();
    if (history.state?.enlarged) history.back();
  });
  document.body.append(dialog);
  dialog.showModal();
}

// A build may not know where it will be served, and the browser always does.
function completeAddress(panel) {
  const address = panel.querySelector(".address");
  if (address.textContent) return;
  const site = new URL(document.documentElement.dataset.content_root, location).href;
  address.textContent = site;
  if (location.protocol === "file:") return; // where a page may not read another file
  const link = panel.querySelector("a[download]");
  link.addEventListener("click", async (event) => {
    event.preventDefault();
    const text = (await (await fetch(link.href)).text())
      .replace('site = \\"\\"', () => `site = \\"${site}\\"`)
      .replaceAll("](../", () => `](${site}`);
    const href = URL.createObjectURL(new Blob([text], { type: "application/x-ipynb+json" }));
    Object.assign(document.createElement("a"), { href, download: link.href.split("/").pop() }).click();
  });
}

// Search results link to a passage by its position among these.
const passagesOf = (page) => [...page.querySelectorAll("article section :is(p, pre, dt, h1, h2, h3, h4)")];

function linkTarget() {
  const position = location.hash.match(/^#passage-(\d+)$/)?.[1];
  const passage = position && passagesOf(document)[position];
  passage?.classList.add("found");
  return passage || document.getElementById(decodeURIComponent(location.hash.slice(1)));
}

// Open the folds round a link's target. Typesetting has moved it since the browser scrolled there.
function land() {
  const element = linkTarget();
  for (let part = element?.parentElement; part; part = part.parentElement) {
    if (part.matches("details")) part.open = true;
    if (part.matches(".toggle-hidden")) part.querySelector(".admonition-title").click();
  }
  element?.scrollIntoView({ behavior: "instant" });
}

addEventListener("hashchange", land);
addEventListener("popstate", () => document.querySelector("dialog.enlarged")?.close());

addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll(".run-this").forEach(completeAddress);
  for (const image of document.querySelectorAll("article img")) {
    Object.assign(image, { tabIndex: 0, title: "Enlarge" });
    image.addEventListener("keydown", (event) => event.key === "Enter" && (event.preventDefault(), enlarge(image)));
    image.addEventListener("click", (event) => (event.preventDefault(), enlarge(image)));
  }
});

addEventListener("load", async () => {
  await window.MathJax?.startup?.promise;
  await document.fonts.ready;
  const article = document.querySelector("article");
  if (!article) return;
  fitWideContent();
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") land();
  let width;
  new ResizeObserver(() => {
    if (width !== article.clientWidth) requestAnimationFrame(fitWideContent);
    width = article.clientWidth;
  }).observe(article);
  article.addEventListener("toggle", fitWideContent, true);
  article.addEventListener("click", (event) => event.target.closest(".admonition-title") && fitWideContent());
});
