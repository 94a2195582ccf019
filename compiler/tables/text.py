"""A file's text, however it was encoded."""

from pathlib import Path

from knowclust.grammar.errors import Error, did_you_mean


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        near = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise Error(f"there is no file {path}", help=did_you_mean(path.name, near[:5000])) from None
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(read_bytes(path), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    if match is None:
        raise Error(f"{path} is not text in UTF-8, UTF-16 or Windows-1252")
    return str(match)
