"""A trained operator in physical units, and the checkpoint that holds it. No Lightning here."""
