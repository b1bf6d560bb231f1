title: The Offending Tensor
author: The Offending Tensor's maintainers
copyright: "2026"
only_build_toc_files: true
exclude_patterns: [".*", _build, build, src, tests]

execute:
  execute_notebooks: "off"  # the site shows the committed GPU runs

parse:
  myst_enable_extensions: [colon_fence]

sphinx:
  extra_extensions: [sphinx.ext.autodoc, sphinx.ext.napoleon]
  local_extensions:
    tools.speed: .
  config:
    autodoc_member_order: bysource
    autodoc_typehints: none
    html_css_files: [book.css]
    html_static_path: [book/static]
    html_theme_options:
      use_download_button: false
      logo:
        text: The Offending Tensor
    myst_heading_anchors: 3
    napoleon_use_ivar: true
    nb_merge_streams: true
