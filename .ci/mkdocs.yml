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
extra:
  # Members of public classes that are not public. `tests/public_surface.py` reads these patterns,
  # so neither the API page nor tests/public_api.txt lists them.
  private_members:
    - "!^_(?!_call__)"
    - "!^(of|start|active|advance|select|bounds_errors|needs_holdout)$"
    - "!^(adapt|rescale|draw_bytes|fixed_params|weight_posterior)$"
    - "!^(context|layout|fault_loss|fit_unmeasured|takes_batches|has_linear_readout)$"
    - "!^(asks_for_events|deciding_by|has_operating_point|rescaled|ending|report_window|unusual|places|with_unit)$"
    - "!^(wording|link|titles|static_texts|when|members_by_push|intercept|being_measured|totals)$"
    - "!^(ranked_groups|so_far|doubted|ignored|in_trend|trends|courses|title_of|at_text|with_extremes|extremes_reached)$"
    - "!^(blocks|rows_by_variable|clock|lengths|mask|originals|segments|series|step_of)$"
    - "!^(to_json|from_json)$"
nav:
  - For a clinical researcher:
      - index.md
      - data.md
      - hospitals.md
      - outcomes.md
      - declining.md
      - explanations.md
  - For a JAX researcher:
      - tutorial.md
      - models.md
  - Method and evidence:
      - method.md
      - retain.md
      - results.md
      - speed.md
      - limits.md
  - Reference:
      - glossary.md
      - commands.md
      - api.md
      - architecture.md
