"""Record what the user's code does into the archive. This meets torch's objects, but never imports torch first."""
