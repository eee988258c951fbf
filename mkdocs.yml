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
  - Estimate regret:
      - learners.md
      - lifelong.md
      - studies.md
      - results.md
      - command-line.md
  - Bring your own:
      - your-examples.md
      - forecasts.md
      - writing-a-learner.md
  - Check the theory:
      - checking-theorems.md
      - theory.md
  - Reference:
      - performance.md
      - formats.md
      - changelog.md
      - architecture.md
  - API: []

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
