"""A suffix on the tag that goes into every key of torch.compile's disk caches."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

import torch

from inbounds._base.imports import when_imported

_TAG = "cache_key_tag"
_SUFFIX = re.compile(r"\+inbounds-[0-9a-f]{12}")


@contextmanager
def cache_tag_suffix(describe: Callable[[], str]) -> Iterator[None]:
    """In every thread, make `torch.compiler.config.cache_key_tag` end in a digest of `describe()`.

    Newer versions of torch keep an assigned setting for the assigning thread alone, and the user
    may assign a tag of their own at any time. So the suffix is added whenever the tag is read.
    """

    def suffix() -> str:  # The tag goes into file names: keep it short.
        return f"+inbounds-{hashlib.sha256(os.fsencode(describe())).hexdigest()[:12]}"

    config: Any = getattr(torch.compiler, "config", None)
    if not hasattr(config, _TAG):  # before torch 2.7
        with _without_disk_caches():
            yield
        return

    plain: Any = type(config)
    if _TAG in vars(config):  # an ordinary attribute, which all threads share
        config.cache_key_tag += suffix()
        try:
            yield
        finally:
            config.cache_key_tag = _SUFFIX.sub("", config.cache_key_tag)
        return

    class Tagged(plain):
        def __getattr__(self, name: str) -> Any:
            value = super().__getattr__(name)
            return f"{value}{suffix()}" if name == _TAG else value

        def __setattr__(self, name: str, value: Any) -> None:
            # A tag that was read and is now put back must not keep the suffix for good.
            super().__setattr__(name, _SUFFIX.sub("", value) if name == _TAG else value)

    ModuleType.__setattr__(config, "__class__", Tagged)
    try:
        yield
    finally:
        ModuleType.__setattr__(config, "__class__", plain)


@contextmanager
def _without_disk_caches() -> Iterator[None]:
    with ExitStack() as undo:

        def disable(config: Any) -> None:
            undo.callback(setattr, config, "force_disable_caches", config.force_disable_caches)
            config.force_disable_caches = True

        undo.callback(when_imported("torch._inductor.config", disable))
        yield
