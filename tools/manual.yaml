# Zensical's settings for `make docs`. manual.py adds the folders and the navigation.
site_name: pyinformer
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 2}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [..]
          options:
            docstring_style: null
            extensions: [tools.manual]
            filters: public
            heading_level: 2
            inherited_members: true
            members_order: __all__
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
