"""Other projects' ways into the deformable operators, with their own names and arguments.

`routes.py` has the rows, and imports no torch. Each other file has one library's entry points.
Those of a compiled extension are called by that library's own autograd functions, so each pass is a
function of its own. What only tunes upstream's kernels, such as `im2col_step`, is ignored.
"""
