"""Freed memory: a tensor is freed while another stream, or a CUDA graph, still has a use for it.

PyTorch hands a freed tensor's memory to the next one at once, because work on one stream runs in
order. It knows nothing of other streams, unless `record_stream` has told it, nor of graphs.

The first run waits for every call, which hides a race between streams. So suspects are found by
reasoning from the script's own waits, in `order.py`. Then a trial, in `delays.py`, lets the streams
run freely and holds one of them up. The same two steps find a missing wait for a tensor that is not
freed. `captures.py` has the observers for graphs.
"""
