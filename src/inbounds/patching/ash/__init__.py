"""torch-ash under the switch: its queries, and the names that a stand-in for it needs."""
