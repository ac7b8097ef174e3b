"""Each module here says what is known of one backend."""
