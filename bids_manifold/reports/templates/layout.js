// Each question shows a figure from its section. Copying it here keeps it from being in the file twice.
for (const preview of document.querySelectorAll(".preview")) {
  const image = document.querySelectorAll(`${preview.getAttribute("href")} figure img`)[preview.dataset.picture - 1];
  if (image) preview.style.backgroundImage = `url(${image.src})`;
  else preview.remove();
}

// The contents mark the section that is at the top of the window.
const reading = new IntersectionObserver(
  (entries) => {
    const top = entries.findLast((entry) => entry.isIntersecting);
    if (!top) return;
    for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${top.target.id}` ? "location" : null;
  },
  { rootMargin: "-15% 0px -84% 0px" },
);
for (const section of document.querySelectorAll("main > section")) reading.observe(section);

// On paper nothing can be unfolded or scrolled. What is wider than the text of an A4 page is scaled to fit it.
const PRINTED_PIXELS = 680;
let unfolded = [];
addEventListener("beforeprint", () => {
  unfolded = [...unfolded, ...document.querySelectorAll("details:not([open])")];
  for (const details of unfolded) details.open = true;
  for (const wide of document.querySelectorAll("table, .plot")) {
    if (wide.style.getPropertyValue("--fit")) continue;
    wide.style.setProperty("--width", `${wide.offsetWidth}px`);
    wide.style.setProperty("--fit", Math.min(1, PRINTED_PIXELS / wide.offsetWidth));
  }
});
addEventListener("afterprint", () => {
  for (const details of unfolded.splice(0)) details.open = false;
  for (const wide of document.querySelectorAll("table, .plot")) wide.style.removeProperty("--fit");
});
