"""The parent's side: start the runs, read what they left, and search. It never imports torch."""
