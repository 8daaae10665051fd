"""Build the manual, with no network: ``sphinx-build -W docs docs/_build``."""

from fnmatch import fnmatch

import jaxcal

project = "jaxcal"
release = jaxcal.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]

html_theme = "furo"
html_title = f"jaxcal {release}"
html_show_copyright = False

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 4

autodoc_default_options = {"members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"


def list_other_pages(app, name, source):
    """Give each page that the index does not place an entry at its end."""
    if name == "index":
        lines = source[0].splitlines()
        others = sorted(page for page in app.env.found_docs - {name} if not any(fnmatch(page, one) for one in lines))
        if others:
            source[0] += "\n".join(["", "```{toctree}", ":caption: More", ":maxdepth: 1", "", *others, "```"])


def setup(app):
    app.connect("source-read", list_other_pages)
