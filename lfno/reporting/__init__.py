"""Run folders, and the plots and reports made from them."""
