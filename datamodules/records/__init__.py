"""From a file's named arrays to records on an even grid, and from those to splits."""
