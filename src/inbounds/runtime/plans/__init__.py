"""Plans: what an operator's launcher does, written down once so that C can do it again.

A launcher's checks, views and block sizes cost more host time than its kernels take on the GPU,
and none of them depends on a tensor's values. So it is *traced*: run on placeholders, whose sizes
remember their arithmetic. The plan that results fits every call on which the launcher would take
the same branches, whatever its sizes.
"""
