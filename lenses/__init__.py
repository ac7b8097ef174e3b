"""These are the built-in lenses. They come in through an entry point, as a third party's do."""
