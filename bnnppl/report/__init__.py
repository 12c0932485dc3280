"""Showing a comparison: `terminal` prints it, and `page` writes it as HTML with the figures of `plots`."""
