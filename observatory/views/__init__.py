"""What lenses show, as data, and the renderers that draw it. Everything here only reads."""
