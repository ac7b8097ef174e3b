"""Render findings and views for the widget, HTML, a terminal and matplotlib. Everything here only reads."""
