# `make docs` builds the manual into site/.
site_name: verisweep
strict: true
# Links then name files, so that the site opens from a disk.
use_directory_urls: false
exclude_docs: _site/
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

hooks:
  - docs/_site/repository_links.py

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # These are the anchors that the pages have as plain Markdown.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [workflow, kernels]
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            extensions: [docs/_site/public_api.py]
            filters: ["!^_"]
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Start:
      - Overview: index.md
      - install.md
      - Tutorial: tutorial.md
  - Tasks:
      - Your own model:
          - functions.md
          - programs.md
          - Compile a function for the GPU: compiled.md
          - own-kernel.md
      - Questions:
          - tasks/estimate.md
          - tasks/best-setting.md
          - tasks/sensitivity.md
      - Running:
          - python.md
          - clusters.md
          - repository/config/README.md
          - tasks/failed-points.md
          - tasks/share.md
  - Built-in kernels:
      - Life-cycle models:
          - lifecycle.md
          - "Tutorial: your own model": own-lifecycle-tutorial.md
          - own-lifecycle.md
      - Linear assignment:
          - lap.md
      - Knapsacks:
          - knapsack.md
          - knapsack-budgets.md
          - knapsack-optima.md
      - Discrete-event simulation:
          - devs.md
          - devs-tutorial.md
          - devs-blocks.md
      - Random numbers:
          - ranlux.md
  - Reference:
      - Studies:
          - studies.md
          - searches.md
          - files.md
          - parameters.md
          - commands.md
      - Answers:
          - verdicts.md
          - reuse.md
          - results.md
          - report.md
      - Python API:
          - api/verisweep.md
          - api/verikernels.md
          - api/lifecycle.md
          - api/lap.md
          - api/knapsack.md
          - api/devs.md
          - api/devs-blocks.md
          - api/ranlux.md
  - Project:
      - performance.md
      - repository/CHANGELOG.md
      - architecture.md
      - development.md
