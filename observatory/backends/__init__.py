"""What is known of each backend."""
