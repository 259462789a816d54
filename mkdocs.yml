site_name: bids_manifold
theme: readthedocs
strict: true
validation:
  anchors: warn
  omitted_files: warn
exclude_docs: "*.py"
markdown_extensions: [tables]
extra_css: [style.css]
nav:
  - index.md
  - ideas.md
  - Tutorials: [movie-study.md, case-control-study.md]
  - Use: [usage.md, inputs.md, atlases.md, tables.md, outputs.md, reports.md, clusters.md, api.md]
  - Methods:
      - Cleaning and models: methods.md
      - methods-stimuli.md
      - methods-trajectories.md
      - methods-people.md
      - methods-states.md
  - Reference: [settings.md, columns.md, reference.md, performance.md, architecture.md]
