"""Turns a path like `hf://OWNER/REPO/FILE` into the path of a downloaded file. No other path uses the network."""

import os
import re

from ..errors import ModelError

_SCHEME = "hf://"
# After the name of a bundle, the path may go on to one of the models inside it.
_PARTS = re.compile(r"([^/]+/[^/@]+)(?:@([^/]+))?/(.+?\.(?:litertlm|task|zip)(?=/)|.+)(.*)")


def local_path(path: str | os.PathLike[str]) -> str:
    """A file on Hugging Face is downloaded, unless their cache already has it. Any other path is returned as it is."""
    if not (path := os.fspath(path)).startswith(_SCHEME):
        return path
    if not (parts := _PARTS.fullmatch(path.removeprefix(_SCHEME))):
        raise ModelError(f"{path} does not name a file. Write it as {_SCHEME}OWNER/REPO/FILE.")
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ModelError(f"{path} needs the `text` extra: pip install huggingface_hub") from None
    repository, revision, file, inside_bundle = parts.groups()
    try:
        return f"{hf_hub_download(repository, file, revision=revision)}{inside_bundle}"
    except Exception as error:  # the errors of its HTTP library have no other base class in common with its own
        raise ModelError(f"cannot download {path}: {' '.join(str(error).split())}") from error
