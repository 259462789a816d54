// This keeps the reader's choices on a page for as long as the tab lives, so that Back finds the page as they left it.
// A browser may refuse to store anything. The page then works as before, and only forgets.
const memory = {
  recall(name) {
    try {
      return JSON.parse(sessionStorage.getItem(`${location.pathname} ${name}`)) ?? {};
    } catch {
      return {};
    }
  },
  keep(name, choices) {
    try {
      sessionStorage.setItem(`${location.pathname} ${name}`, JSON.stringify(choices));
    } catch {}
  },
};
