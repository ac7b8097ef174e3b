"""Write and read the `.obs` file, as docs/archive-format.md describes it. Nothing here knows of torch or of lenses."""
