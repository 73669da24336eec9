// A search result shows the passage that matches best, with its formulas typeset, and links to it.

const EXCERPT_LENGTH = 320;
let typesetting;

function typeset(element) {
  typesetting ??= new Promise((onload) => {
    const src = `${document.documentElement.dataset.content_root}_static/mathjax/tex-chtml.js`;
    window.MathJax = { startup: { typeset: false } };
    document.head.append(Object.assign(document.createElement("script"), { src, onload }));
  }).then(() => MathJax.startup.promise);
  typesetting = typesetting.then(() => MathJax.typesetPromise([element]));
}

// Most words first, then prose before headings and code.
function bestPassage(passages, words) {
  const score = (passage) =>
    2 * words.filter((word) => passage.textContent.toLowerCase().includes(word)).length +
    passage.matches("p:not(.admonition-title)");
  return passages.reduce((best, passage) => (score(passage) > score(best) ? passage : best));
}

// The words round the first match. A formula counts as one word, so that none is cut in two.
function excerptOf(passage, words) {
  passage.querySelectorAll(".headerlink").forEach((part) => part.remove());
  const parts = passage.textContent.match(/(?:\\\(.*?\\\)|\\\[.*?\\\]|\S)+/gs) ?? [];
  const first = Math.max(0, parts.findIndex((part) => words.some((word) => part.toLowerCase().includes(word))));
  const start = parts.slice(0, first).join(" ").length < EXCERPT_LENGTH / 2 ? 0 : Math.max(0, first - 12);
  let end = first + 1;
  while (end < parts.length && parts.slice(start, end).join(" ").length < EXCERPT_LENGTH) end++;
  return (start ? "… " : "") + parts.slice(start, end).join(" ") + (end < parts.length ? " …" : "");
}

function summarise(html, stems, anchor) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const words = [...stems].map((stem) => stem.replace(/(?<=...)i$/, "")); // the stem of "entropy" is "entropi"
  const all = passagesOf(page);
  const section = anchor && page.getElementById(decodeURIComponent(anchor.slice(1)));
  const within = all.filter((p) => !p.closest(".run-this, .way-back") && (!section || section.contains(p)));
  const passage = bestPassage(within.length ? within : all, words);
  const summary = Object.assign(document.createElement("p"), { className: "context" });
  summary.textContent = excerptOf(passage, words);
  if (passage.matches("pre")) summary.classList.add("code");
  // Sphinx adds the summary to its result, and marks the matches, as soon as this returns.
  queueMicrotask(() => {
    const isMatch = words.some((word) => passage.textContent.toLowerCase().includes(word));
    if (isMatch && !anchor) summary.parentElement.querySelector("a").hash = `passage-${all.indexOf(passage)}`;
    if (!passage.querySelector(".math")) return;
    summary.textContent = summary.textContent; // a mark inside a formula would break it
    typeset(summary);
    typesetting = typesetting.then(() => {
      for (const text of [...summary.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE)) {
        const span = document.createElement("span");
        text.replaceWith(span);
        span.append(text);
        words.forEach((word) => _highlightText(span, word, "highlighted"));
      }
    });
  });
  return summary;
}

addEventListener("DOMContentLoaded", () => {
  if (typeof Search !== "undefined") Search.makeSearchSummary = summarise;
});
