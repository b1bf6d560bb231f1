"""What runs inside the script's process: it sees every call, and tells the parent what happened."""
