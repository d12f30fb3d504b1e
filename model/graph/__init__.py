"""What a potential is given: edges, and the index arrays of the lists that it declares."""
