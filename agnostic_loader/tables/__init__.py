"""Tables with a row for each record: reading them from files, and making an index of them."""
