site_name: MemGym
site_description: Gymnasium environments for measuring and training the memory of LLM agents
use_directory_urls: false  # so that the links work in site/ with no server
exclude_docs: _build/
hooks: [docs/_build/api.py, docs/_build/pages.py]
extra_css: [style.css]

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the pages ask nothing of another server
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            members: false  # a page names those that are public
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 88
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {returns_multiple_items: false, returns_named_value: false}

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - concepts.md
      - glossary.md
  - Guides:
      - guides/compare-memories.md
      - guides/score-your-agent.md
      - guides/find-what-was-forgotten.md
      - guides/train-with-shaping.md
      - guides/add-a-strategy.md
      - guides/add-a-track.md
  - Environments:
      - Overview: environments/index.md
      - SWE: environments/swe.md
      - SWE on Docker: environments/swe-docker.md
      - DR: environments/dr.md
      - CodeQA: environments/codeqa.md
      - The generator of DR and CodeQA: environments/synthetic.md
      - Tau2: environments/tau2.md
      - WebArena: environments/web.md
      - AMemGym: environments/amemgym.md
      - LongChat: environments/longchat.md
      - MemCalib: environments/memcalib.md
      - Crafter: environments/crafter.md
      - MiniHack and NetHack: environments/nethack.md
  - Reference:
      - reference/commands.md
      - Python API:
          - Overview: reference/api.md
          - Environment: reference/api/environment.md
          - Wrappers: reference/api/wrappers.md
          - Strategies: reference/api/strategies.md
          - Comparing, replaying and evolving: reference/api/runs.md
          - Models and agents: reference/api/models.md
          - MEMRM: reference/api/memrm.md
          - Training: reference/api/training.md
          - Tracks: reference/api/tracks.md
      - Building an agent:
          - reference/strategies.md
          - reference/scaffolds.md
          - reference/wrappers.md
          - reference/models.md
      - Measuring:
          - reference/comparing.md
          - reference/statistics.md
          - reference/your-agent.md
          - reference/replay.md
          - reference/logs.md
          - reference/viewer.md
          - reference/memrm.md
      - Training:
          - reference/shaping.md
          - reference/training.md
          - reference/other-trainers.md
          - reference/memrm-training.md
          - reference/evolving.md
      - Worlds and files:
          - reference/tracks.md
          - reference/sandbox.md
          - reference/outputs.md
          - formats.md
  - Results:
      - Overview: results/index.md
      - results/environments.md
      - results/memrm.md
      - results/training.md
      - results/evolving.md
      - results/reliability.md
  - Project:
      - CHANGELOG.md
      - papers.md
      - CONTRIBUTING.md
      - architecture.md
