"""A file's text, however it was encoded."""

from pathlib import Path

from knowclust.grammar.errors import Error, did_you_mean

MAX_FILE_BYTES = 8 * 2**30
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: Path, most: int = MAX_FILE_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > most or (path.is_char_device() and not file.isatty()):
                raise Error(f"{path} is larger than the limit of {most:,} bytes")
            return file.read()
    except FileNotFoundError:
        near = [other.name for other in path.parent.iterdir()] if path.parent.is_dir() else []
        raise Error(f"there is no file {path}", help=did_you_mean(path.name, near[:5000])) from None
    except Error:
        raise
    except (OSError, ValueError) as error:
        raise Error(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def read_text(path: Path, most_bytes: int = MAX_FILE_BYTES) -> str:
    return decoded(read_bytes(path, most_bytes), str(path))


def decoded(content: bytes, name: str) -> str:
    """With every kind of line end as a newline."""
    from charset_normalizer import from_bytes

    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=10, preemptive_behaviour=False)
    # On short texts the library's own ranking can put Windows-1252 before valid UTF-8.
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise Error(f"{name} is not text in UTF-8, UTF-16 or Windows-1252")
    return plain_text(str(match))


def plain_text(text: str) -> str:
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
