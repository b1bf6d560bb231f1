"""The parts of a report as people read them."""
