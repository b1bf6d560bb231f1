"""One file for each detector: the watcher that runs in the script, and the reading of its runs."""
