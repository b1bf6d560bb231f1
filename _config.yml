title: The Offending Tensor
author: The Offending Tensor's maintainers
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", _build, build, src, tests, tools]

execute:
  execute_notebooks: "off"  # the site shows the committed GPU runs

parse:
  myst_enable_extensions: [attrs_block, colon_fence]

html:
  favicon: book/static/favicon.svg

sphinx:
  local_extensions:
    tools.site: .
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    # Only what can be pasted and run gets a copy button.
    copybutton_selector: >-
      div.highlight pre:not(:is(.cell_output, .excerpt, .highlight-diff, .highlight-text) *)
    # This replaces Jupyter Book's own list, whose sphinx_thebe throws a script error on every page.
    extensions:
      - jupyter_book
      - myst_nb
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments  # unused, but Jupyter Book configures it
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - tools.site
    html_context:
      default_mode: auto
    html_css_files: [book.css, code.css, controls.css, downloads.css, error-box.css, figures.css, tables.css]
    html_js_files:
      - answer.js
      - clues.js
      - controls.js
      - error-box.js
      - figures.js
      - rank.js
      - scroll-cues.js
      - search-fallback.js
      - tables.js
    html_static_path: [book/static]
    html_theme_options:
      navbar_persistent: []  # or a second header appears, and takes the menu button's clicks
      use_download_button: false
      logo:
        text: The Offending Tensor
    html_copy_source: false  # a notebook does not run without its scripts, so archives are offered
    myst_heading_anchors: 3
    napoleon_use_ivar: true
    python_use_unqualified_type_names: true
    nb_merge_streams: true
