"""Honours pytest's options for a whole run, though each process sees only a part of it."""
