site_name: jaxll
site_description: Online learning with expert advice and lifelong learning, batched in JAX
site_dir: build/manual
strict: true
use_directory_urls: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# scripts/manual_pages.py adds index.md, changelog.md and the pages under api/.
hooks: [scripts/manual_pages.py]
watch: [README.md, CHANGELOG.md]

nav:
  - Start:
      - Overview: index.md
      - concepts.md
      - tutorial.md
      - recipes.md
  - Estimate regret:
      - choosing-a-learner.md
      - bandits.md
      - changing-losses.md
      - environments.md
      - regret.md
      - metrics.md
      - studies.md
      - results.md
      - tables-and-figures.md
      - command-line.md
  - Test my own learner:
      - writing-a-learner.md
  - Use a learner in my own jitted code:
      - live.md
  - Learn across my own tasks:
      - your-examples.md
      - lifelong.md
      - transfer-risk.md
  - Combine my forecasts:
      - forecasts.md
      - daily-job.md
      - your-data.md
  - Check a theorem:
      - algorithm-5.md
      - certificates.md
      - bounds.md
      - Theory and errata: theory.md
      - further-results.md
      - adaptive-learners.md
      - achievability.md
      - figures.md
      - Coverage: coverage.md
  - Go fast or big:
      - performance.md
      - many-devices.md
  - Reference:
      - glossary.md
      - formats.md
      - changelog.md
      - architecture.md
      - contributing.md
  - API:
      - api.md

theme:
  name: material
  font: false # the site loads nothing from other hosts
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    primary: blue grey
extra_css: [site/style.css]

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true, inline_syntax: [dollar], block_syntax: [dollar]}

plugins:
  - search:
      separator: '[\s\-._,:()]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {warn_missing_types: false, returns_named_value: false, returns_multiple_items: false}
            docstring_section_style: list
            extensions: [scripts/manual_pages.py]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_bases: false
            show_source: false
            separate_signature: true
