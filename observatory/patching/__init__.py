"""Turn an edit into a patch of the user's own source. Comments and layout survive, since LibCST keeps them."""
