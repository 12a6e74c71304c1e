# mkdocs build -f .ci/mkdocs.yml writes the manual to build/site.
site_name: uajax
docs_dir: ../docs
site_dir: ../build/site
use_directory_urls: false
strict: true
theme:
  name: material
  font: false
  features: [navigation.sections]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.superfences
  - toc:
      # Keeps σ in an anchor, as GitHub does.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_root_full_path: false
            docstring_section_style: list
            show_bases: false
            # What is hidden here is not public, and tests/public_api.txt does not pin it.
            filters:
              - "!^_(?!_call__)"
              - "!^(of|start|active|advance|select|bounds_errors|needs_holdout)$"
              - "!^(adapt|rescale|draw_bytes|fixed_params|weight_posterior)$"
              - "!^(context|layout|fault_loss|fit_unmeasured|takes_batches|has_linear_readout)$"
              - "!^(asks_for_events|deciding_by|has_operating_point|rescaled|ending|with_damage|unusual|places|with_unit)$"
              - "!^(blocks|rows_by_variable|clock|lengths|mask|originals|segments|series|step_of)$"
              - "!^(to_json|from_json)$"
            docstring_options: {warn_unknown_params: true, warn_missing_types: false}
nav:
  - index.md
  - Using it:
      - data.md
      - hospitals.md
      - plans.md
      - inputs.md
      - outcomes.md
      - declining.md
      - study.md
      - tutorial.md
      - models.md
      - layers.md
      - sweeps.md
  - Evidence:
      - method.md
      - results.md
      - retain.md
      - retain-results.md
      - claims.md
      - images.md
      - speed.md
      - limits.md
  - Reference:
      - commands.md
      - settings.md
      - api.md
      - architecture.md
