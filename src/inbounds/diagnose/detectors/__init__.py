"""A folder for each detector, and a row for each in `table.py`.

In a folder, `observe.py` gathers facts in the script's process, and `explain.py` judges them in the
parent. Neither imports the other: `messages.py` holds the requests and events that join them.
"""
