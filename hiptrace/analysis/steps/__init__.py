"""The iterations of a program, and what bounds them."""
