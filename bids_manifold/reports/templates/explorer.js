// This draws the views that group/steps/explorer.py describes.
{
  const { colours, views } = JSON.parse(document.getElementById("explorer-data").textContent);
  const SYMBOLS = ["circle", "square", "diamond", "triangle-up", "cross"];
  const MENUS = ["view", "x", "y", "colour"];
  const UNKNOWN = -1; // This is the level of a point that has no value.
  // Plotly reads some HTML in its labels.
  const plain = (text) => String(text).replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const control = (name) => document.getElementById(`explorer-${name}`);
  const plot = control("plot");

  // The menus and the plot are both made from these choices, so they cannot disagree. They are `view`, `x`, `y` and
  // `colour` by name, `time`, the `hidden` levels, the `zoom`, and the `point` that is marked.
  let choices = memory.recall("explorer");
  let drawn;

  // This fills a menu and returns the chosen entry. A remembered name may be gone if the report was written again.
  function offer(name, entries, usual) {
    const entry = entries.find((entry) => entry.name === choices[name]) ?? entries[usual] ?? entries[0];
    const options = entries.map(({ name }) => new Option(name, name));
    const menu = control(name);
    const isSame = menu.length === options.length && options.every(({ value }, number) => menu[number].value === value);
    if (!isSame) menu.replaceChildren(...options);
    menu.value = choices[name] = entry.name;
    return entry;
  }

  // This sets the controls to the choices, and returns what they select.
  function select() {
    const view = offer("view", views, 0);
    const [x, y, column] = [offer("x", view.axes, 0), offer("y", view.axes, 1), offer("colour", view.columns, 0)];
    const last = Math.ceil(view.time.reduce((a, b) => Math.max(a, b), 0));
    const now = Number(Object.assign(control("time"), { min: -1, max: last, value: choices.time ?? -1 }).value);
    control("now").value = now < 0 ? "all" : `${now} s`;
    const value = (point) => column.values[column.by_owner ? view.owner[point] : point];
    const level = (point) => (value(point) === null ? UNKNOWN : column.levels && value(point));
    const isNow = (point) => now < 0 || Math.abs(view.time[point] - now) <= view.reach;
    const points = [...view.time.keys()].filter((point) => x.values[point] !== null && isNow(point));
    return { view, x, y, column, now, value, level, points };
  }

  function describe(point) {
    const { view, column, value } = drawn;
    const lines = [view.labels[view.owner[point]], `${view.time[point]} s`];
    const shade = column.levels ? column.levels[value(point)] : value(point);
    return column.name === "time (s)" ? lines : [...lines, `${column.name}: ${shade ?? "n/a"}`];
  }

  function traces() {
    const { view, x, y, column, now, value, level, points } = drawn;
    const trace = (number, marker, name) => {
      const members = points.filter((point) => level(point) === number);
      return {
        x: members.map((point) => x.values[point]),
        y: members.map((point) => y.values[point]),
        customdata: members,
        hovertext: members.map((point) => describe(point).map(plain).join("<br>")),
        meta: number,
        visible: choices.hidden?.includes(number) ? "legendonly" : true,
        mode: "markers",
        hoverinfo: "text",
        name: plain(name ?? ""),
        showlegend: name !== undefined,
        marker: { size: points.length > 1500 ? 4 : 7, opacity: 0.8, ...marker(members) },
      };
    };
    const faint = { hoverinfo: "skip", showlegend: false, line: { color: "#d5dae1", width: 1 }, marker: { color: "#e3e7ec", size: 3 } };
    const background = view.path || now >= 0 ? [{ x: x.values, y: y.values, mode: view.path ? "lines" : "markers", ...faint }] : [];
    const unknown = points.some((point) => level(point) === UNKNOWN) ? [trace(UNKNOWN, () => ({ color: "#b4bac2" }), "n/a")] : [];
    const palette = column.colours ?? colours;
    const ofLevel = (number) => ({ color: palette[number % palette.length], symbol: SYMBOLS[Math.floor(number / palette.length) % SYMBOLS.length] });
    const colorbar = { title: { text: plain(column.name), side: "right" }, thickness: 12 };
    const onScale = (members) => ({ color: members.map(value), colorscale: "Viridis", cmin: column.low, cmax: column.high, colorbar });
    const known = column.levels?.map((name, number) => trace(number, () => ofLevel(number), name)) ?? [trace(undefined, onScale)];
    return [...background, ...unknown, ...known];
  }

  const visiblePoints = () => drawn.points.filter((point) => !choices.hidden?.includes(drawn.level(point)));

  // The keys follow a trajectory in time. In a cloud they visit each run at its furthest point, the furthest run first.
  function tour() {
    const { view, x, y } = drawn;
    const points = visiblePoints();
    if (view.path) return points;
    const [across, up] = [x, y].map(({ values }) => {
      const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
      const squares = values.map((value) => (value - mean) ** 2);
      const total = squares.reduce((sum, square) => sum + square, 0) || 1;
      return squares.map((square) => square / total);
    });
    points.sort((a, b) => across[b] + up[b] - across[a] - up[a]);
    const visited = new Set();
    return points.filter((point) => !visited.has(view.owner[point]) && visited.add(view.owner[point]));
  }

  // A mean trajectory belongs to no participant, and a page that was sent alone has no reports beside it.
  function reportOf(point) {
    const report = drawn.view.reports?.[drawn.view.owner[point]];
    if (!report || document.documentElement.dataset.alone === "true") return null;
    const { analysis } = plot.dataset;
    return encodeURIComponent(report) + (analysis === "group" ? "" : `?${new URLSearchParams({ analysis })}`);
  }

  // This says under the plot which point is marked, and returns the shapes that ring it.
  function mark() {
    const { point } = choices;
    if (!visiblePoints().includes(point)) {
      const stops = drawn.view.path ? "follow the path" : "visit each run's furthest window, from the outside in";
      control("point").replaceChildren(`With the focus on the plot, the arrow keys ${stops}.`);
      choices.point = undefined;
      return [];
    }
    const href = reportOf(point);
    const link = href ? [Object.assign(document.createElement("a"), { href, textContent: "Open the report (Enter)" })] : [];
    control("point").replaceChildren(`${describe(point).join(", ")}. `, ...link);
    const centre = { xanchor: drawn.x.values[point], yanchor: drawn.y.values[point], xsizemode: "pixel", ysizemode: "pixel" };
    return [{ type: "circle", ...centre, x0: -8, x1: 8, y0: -8, y1: 8, line: { color: "#1c2430", width: 2 } }];
  }

  function draw() {
    drawn = select();
    const axis = ({ name }, range) => ({ title: { text: name }, zeroline: false, showgrid: false, showline: true, range, autorange: !range });
    const layout = {
      xaxis: axis(drawn.x, choices.zoom?.[0]),
      yaxis: axis(drawn.y, choices.zoom?.[1]),
      hovermode: "closest",
      dragmode: plot.layout?.dragmode,
      margin: { l: 55, r: 10, t: 30, b: 45 },
      legend: { orientation: "h", y: -0.18, itemsizing: "constant" },
      shapes: mark(),
    };
    const modeBarButtons = [["toImage", "zoom2d", "pan2d", "autoScale2d"]];
    const config = { responsive: true, displaylogo: false, doubleClick: "autosize", modeBarButtons, toImageButtonOptions: { format: "svg" } };
    Plotly.react(plot, traces(), layout, config);
  }

  // A choice discards those that meant something only under the old one. Hidden levels belong to their colouring.
  const DISCARDED = { x: { zoom: undefined }, y: { zoom: undefined }, colour: { hidden: undefined } };
  for (const name of [...MENUS, "time"]) {
    control(name).addEventListener("input", ({ target }) => {
      choices = { ...(name === "view" ? {} : choices), ...DISCARDED[name], [name]: target.value };
      draw();
    });
  }

  plot.addEventListener("keydown", (event) => {
    // Alt with the left arrow is the browser's Back.
    if (event.target !== plot || event.altKey || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter") return void (reportOf(choices.point) && location.assign(reportOf(choices.point)));
    const stops = tour();
    const { owner, path } = drawn.view;
    const at = stops.findIndex((point) => (path ? point === choices.point : owner[point] === owner[choices.point]));
    const [next, previous] = [Math.min(at + 1, stops.length - 1), Math.max(at - 1, 0)];
    const moves = { ArrowRight: next, ArrowDown: next, ArrowLeft: previous, ArrowUp: previous, Home: 0, End: stops.length - 1, Escape: -1 };
    if (!(event.key in moves)) return;
    event.preventDefault();
    choices.point = stops[moves[event.key]];
    Plotly.relayout(plot, { shapes: mark() });
  });

  draw();
  plot.on("plotly_click", ({ points: [{ customdata: point }], event }) => {
    const report = reportOf(point);
    if (!report || event.button) return;
    choices.point = point;
    Plotly.relayout(plot, { shapes: mark() });
    if (event.ctrlKey || event.metaKey) open(report);
    else location.assign(report);
  });
  plot.on("plotly_hover", ({ points }) => plot.classList.toggle("over-link", reportOf(points[0].customdata) !== null));
  plot.on("plotly_unhover", () => plot.classList.remove("over-link"));
  plot.on("plotly_restyle", () => {
    choices.hidden = plot.data.filter(({ visible, showlegend }) => showlegend && visible === "legendonly").map(({ meta }) => meta);
    Plotly.relayout(plot, { shapes: mark() });
  });
  plot.on("plotly_relayout", () => {
    choices.zoom = [plot.layout.xaxis, plot.layout.yaxis].map(({ autorange, range }) => (autorange ? undefined : range));
  });
  addEventListener("pagehide", () => memory.keep("explorer", choices));
  // Some browsers restore or reset form controls after the scripts have run.
  addEventListener("pageshow", () => setTimeout(select));
}
