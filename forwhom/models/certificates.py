"""The certificates that are trusted by default."""

import os
import ssl
from functools import cache

import httpx2


def trusted_certificates() -> ssl.SSLContext:
    """Shared, so not to be changed. Loading is slow, so they are kept while the variables that choose them stay."""
    return _loaded(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _loaded(*_variables: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()
