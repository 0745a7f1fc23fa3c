from importlib.metadata import version as installed_version

project = "pgmpy_lci"
author = copyright = "The pgmpy_lci developers"
release = installed_version("pgmpy-lci")
extensions = ["myst_parser", "sphinx.ext.autodoc", "numpydoc"]
exclude_patterns = ["_build"]
html_theme = "pydata_sphinx_theme"
html_title = "pgmpy_lci"
html_sidebars = {"**": []}
myst_heading_anchors = 3
autodoc_member_order = "bysource"
autodoc_typehints = "none"
numpydoc_show_class_members = False
