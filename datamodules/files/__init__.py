"""Users' files: finding them, reading their named arrays, and writing them."""
