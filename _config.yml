title: Jumpboard
author: the Jumpboard team
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [.venv, .git, .pytest_cache, _build, benchmarks, src, tests, tools, "**.ipynb_checkpoints"]
bibtex_bibfiles: [book/references.bib]

# papermill executes the notebooks; the build only renders them.
execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

launch_buttons:
  colab_url: ""
  binderhub_url: ""

latex:
  use_jupyterbook_latex: false
  latex_engine: xelatex
  latex_documents:
    targetname: jumpboard.tex

sphinx:
  extra_extensions: [sphinx_proof, sphinx_exercise, sphinx-mathjax-offline, sphinx.ext.autodoc, sphinx.ext.autosummary]
  local_extensions:
    tools.sphinx_extension: .
  recursive_update: true
  config:
    html_context: {default_mode: auto}
    html_copy_source: false
    html_theme_options: {use_download_button: false}  # "Run this chapter" offers a notebook that runs
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [book.js, search.js]
    default_role: literal
    autosummary_generate: false
    autodoc_inherit_docstrings: false
    autodoc_typehints: none
    autodoc_member_order: bysource
    toc_object_entries_show_parents: hide
    latex_use_xindy: false
    latex_elements:
      extraclassoptions: openany,oneside
      # The PDF's fonts lack these letters, and would drop them without a word.
      preamble: |
        \usepackage{newunicodechar}
        \newunicodechar{ₖ}{\textsubscript{k}}
        \newunicodechar{ₗ}{\textsubscript{l}}
        \newunicodechar{ₘ}{\textsubscript{m}}
        \newunicodechar{ᵀ}{\textsuperscript{T}}
      tableofcontents: \renewcommand{\contentsname}{Contents}\sphinxtableofcontents\chapter*{What the book finds}
    myst_heading_anchors: 3
    myst_dmath_double_inline: true
    bibtex_default_style: plain
    nb_render_markdown_format: myst
    nb_ipywidgets_js: {}
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
    nb_mime_priority_overrides:
      - [html, application/vnd.jupyter.widget-view+json, null]
