// The page carries its own downloads, so that they work wherever it is sent.
const unpacked = (packed) => {
  const bytes = Uint8Array.from(atob(packed), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
};

document.addEventListener("click", async (event) => {
  const button = event.target.closest("button.save");
  if (!button) return;
  const { name, packed } = button.dataset;
  const href = packed ? URL.createObjectURL(await unpacked(packed).blob()) : button.closest("figure").querySelector("img").src;
  Object.assign(document.createElement("a"), { href, download: name }).click();
});

// A page cannot list its folder, but it can try to load a picture that should lie there.
// If that fails, the page is alone, and its links to other files would lead nowhere.
function settle(isAlone) {
  document.documentElement.dataset.alone = isAlone;
  if (isAlone) for (const link of document.querySelectorAll("a[href]:not([href^='#'])")) link.removeAttribute("href");
}
if (document.body.dataset.neighbour) {
  Object.assign(new Image(), { onload: () => settle(false), onerror: () => settle(true), src: document.body.dataset.neighbour });
}
