"""The HTML report. `writing.py` is the way in; each section has a module that queries the lake and words the answer."""
