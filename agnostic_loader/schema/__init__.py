"""What is known of all records without reading them, and the containers of their values."""
