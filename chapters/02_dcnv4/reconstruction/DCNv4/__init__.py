"""A reconstruction, not DCNv4: our own small code with the same two mistakes.

It has the library's import names, so that the chapter's scripts and fixes run on
either. It handles float32 and a 3×3 kernel with padding 1, and nothing else.
"""
