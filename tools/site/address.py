"""Where the site is published. The Pages workflow says so, and a local build has no address."""

import os
import re

from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.errors import ConfigError

COLAB_BRANCH = "colab-notebooks"  # the workflow puts the notebooks for Colab there


def _setting(name: str, pattern: str, example: str) -> str | None:
    value = os.environ.get(name, "").rstrip("/")
    if value and not re.fullmatch(pattern, value):
        raise ConfigError(f"{name} is {value!r}. It should look like {example}.")
    return value or None


def site_url() -> str | None:
    pattern = r"https?://[\w.:-]+(/[\w.%~-]+)*"
    return _setting("BOOK_URL", pattern, "https://owner.github.io/name")


def repository() -> str | None:
    return _setting("BOOK_REPOSITORY", r"[\w.-]+/[\w.-]+", "owner/name")


def repository_url() -> str | None:
    return f"https://github.com/{name}" if (name := repository()) else None


def colab_url(notebook: str) -> str | None:
    """Colab opens a notebook from the repository, and that fetches its scripts from the site."""
    if not (repository() and site_url()):
        return None
    return f"https://colab.research.google.com/github/{repository()}/blob/{COLAB_BRANCH}/{notebook}"


def add_repository_button(app: Sphinx, config: Config) -> None:
    if url := repository_url():
        config.html_theme_options |= {"repository_url": url, "use_repository_button": True}
