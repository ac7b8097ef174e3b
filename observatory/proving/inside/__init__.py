"""These modules run inside the confined process of one version of the user's code."""
