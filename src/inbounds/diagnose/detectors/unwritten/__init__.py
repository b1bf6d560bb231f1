"""Unwritten memory: what `torch.empty` returned is read before anything has written it.

Such memory holds whatever was there before, so the bug comes and goes. The trial fills it with
poison, which is NaN or a huge integer, and the control with zeros. Many correct programs pass
unwritten elements around and then ignore them. So it is a finding only if the two runs differ in
what the script gets out: a failure, a loss, a gradient, or a value taken into Python.
"""
