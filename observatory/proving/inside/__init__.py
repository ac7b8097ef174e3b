"""What runs inside the confined process of one version of the user's code."""
