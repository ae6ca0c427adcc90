"""Reports for people and for CI. `html.py` lists the page's sections, each of which has a module."""
