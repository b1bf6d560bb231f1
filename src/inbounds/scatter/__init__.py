"""The ordered scatter-add that every backward pass stands on.

An operator's backward pass describes where each sample landed (`samples`). `methods.write_sums`
then sums the samples' gradients into the pixels around them, by one of five repeatable methods:
`rounds`, `fixed_point`, `sorting`, `thin` and `tiles`.
"""
