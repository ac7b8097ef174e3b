"""Each module here asks one of the four questions of a proof."""
