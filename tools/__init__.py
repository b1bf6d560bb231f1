"""What executes, checks and builds the book."""
