site_name: napari-shape-prior
theme: readthedocs
hooks: [tools/option_tables.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - projects.md
  - tables.md
  - choosing.md
  - examples.md
  - new_images.md
  - network.md
  - Method panels:
      - panels/common.md
      - panels/trainer.md
      - panels/level_set.md
      - panels/snake.md
      - panels/asm.md
      - panels/atlas.md
  - scripting.md
  - batches.md
  - formats.md
  - labels.md
  - outlines.md
  - mathematics.md
  - benchmarks.md
  - architecture.md
  - reference.md
