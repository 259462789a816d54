// This shows a participant's place in the cohort, from the script that reports/standing.py describes.
{
  const { participant, digests, file } = JSON.parse(document.getElementById("standing-data").textContent);
  // The address may name only a folder that --analysis-label could have made, since a script is run from it.
  const asked = new URLSearchParams(location.search).get("analysis");
  const analysis = /^group-[\p{L}\p{N}_+-]+$/u.test(asked) ? asked : "group";
  const report = `${analysis}.html`;

  function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
  }

  function table(headings, runs) {
    const cell = ([value, comparison]) => element("td", {}, value, element("small", {}, comparison));
    const row = ([name, { flags, measures }]) =>
      element("tr", { className: flags && "flagged" }, element("td", {}, name), element("td", {}, flags || "none"), ...measures.map(cell));
    const head = element("tr", {}, ...["run", "flags", ...headings].map((heading) => element("th", {}, heading)));
    const whole = element("table", {}, element("thead", {}, head), element("tbody", {}, ...runs.map(row)));
    return element("div", { className: "scroll" }, whole);
  }

  window.showStanding = ({ guide, headings, participants }) => {
    const { runs, left_out: leftOut } = participants[participant] ?? { runs: {}, left_out: [] };
    const current = Object.entries(runs).filter(([name, { digest }]) => digests[name] === digest);
    const changed = Object.keys(runs).filter((name) => digests[name] !== runs[name].digest);
    const absent = Object.keys(digests).filter((name) => !(name in runs));
    const warnings = current.filter(([, { flags }]) => flags).map(([name, { flags }]) => `${name} is flagged for: ${flags}.`);
    if (changed.length) warnings.push(`${report} used other results than this page has for ${changed.join(", ")}. Run group again.`);
    const notes = [...(absent.length ? [`${report} does not include ${absent.join(", ")}.`] : []), ...leftOut];
    document.getElementById("standing").replaceChildren(
      ...warnings.map((text) => element("p", { className: "warning" }, text)),
      ...(current.length ? [element("p", {}, `These figures are from ${report}. ${guide}`), table(headings, current)] : []),
      ...notes.map((text) => element("p", {}, text)),
    );
    const label = analysis === "group" ? "" : `: ${analysis.slice("group-".length)}`;
    const back = element("a", { href: encodeURIComponent(report) }, `← Group report${label}`);
    document.querySelector("h1").before(element("p", { id: "way-back" }, back));
  };

  // The element is taken out again, or a browser that saves the page would save everyone's values with it.
  const script = element("script", { src: `${encodeURIComponent(analysis)}/${file}` });
  script.onload = script.onerror = () => script.remove();
  document.head.append(script);
}
