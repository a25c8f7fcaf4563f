"""The shipped elements. Every module here is imported, so a new file needs no other change."""
