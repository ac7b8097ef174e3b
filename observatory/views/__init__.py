"""The renderers of findings and views: widget, HTML, terminal and matplotlib. Everything here only reads."""
