"""Everything left of the archive. It meets torch's objects but never imports torch before the user has."""
