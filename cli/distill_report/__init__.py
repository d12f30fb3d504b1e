"""The report of `dp distill`: the same text for the terminal and for a page, plots for the page, and JSON."""
