# `make docs` builds this into site/. Search needs a server: `.venv-docs/bin/mkdocs serve`.
site_name: agnostic-loader
use_directory_urls: false  # So that links work in pages that are opened as files.
hooks: [scripts/site_hooks.py]
watch: [README.md, CHANGELOG.md, adapters, agnostic_loader, examples]

nav:
  - Home: index.md
  - Start:
      - tour.md
      - coming-from.md
      - models.md
  - Data:
      - opening.md
      - formats.md
      - corpus.md
      - long-recordings.md
      - transforms.md
      - composing.md
      - bad-records.md
  - Training:
      - batching.md
      - epochs.md
      - endless.md
      - jax.md
      - pytorch.md
      - determinism.md
      - workers.md
  - Large corpora:
      - export.md
      - object-storage.md
      - scaling.md
  - More:
      - commands.md
      - cache.md
      - performance.md
      - architecture.md
      - dependencies.md
      - changelog.md
  - Examples: examples/index.md
  - API reference:
      - api/index.md
      - api/sources.md
      - api/corpus.md
      - api/transforms.md
      - api/loader.md
      - api/adapters.md
      - api/jobs.md
      - api/errors.md

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # Its fonts would come from another host.
  features: [content.code.copy, navigation.indexes, navigation.sections, toc.follow]
extra_css: [site.css]
extra:
  generator: false

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-.,()=]+'  # So that "Fbank" finds "al.Fbank(80)".
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            extensions: [scripts/site_hooks.py:HidePrivateParameters]
            heading_level: 3
            inherited_members: true
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
