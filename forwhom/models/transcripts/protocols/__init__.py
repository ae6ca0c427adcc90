"""One module for each protocol, with `recognises`, `read` and `history`. `reading.py` lists them."""
