"""A file's text, however it was encoded."""

from pathlib import Path

from knowclust.grammar.errors import Error, did_you_mean

MAX_FILE_BYTES = 8 * 2**30
DEFAULT_CODE_PAGE = "cp1252"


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
    return plain_text(decode(content, name)[0])


def decode(
    content: bytes, name: str, encoding: str | None = None, code_page: str = DEFAULT_CODE_PAGE
) -> tuple[str, str]:
    """The text and its encoding. Unless one is given, that is UTF-8, UTF-16 with its mark, or the code page."""
    if encoding is None:
        from charset_normalizer import from_bytes

        # With a sample of one byte, the library goes by what decodes, and not by what looks like a language.
        candidates = ["utf_8", "utf_16", code_page]
        match = from_bytes(
            content, 1, 1, threshold=10, cp_isolation=candidates, preemptive_behaviour=False
        ).best()
        if match and (match.encoding.startswith("utf") or content.decode(errors="ignore").isascii()):
            has_mark = match.bom and match.encoding == "utf_8"
            return str(match), "utf_8_sig" if has_mark else match.encoding
    try:  # Part of it may be UTF-8, which a code page would garble.
        return content.decode(encoding or "utf_8").removeprefix("\ufeff"), encoding or "utf_8"
    except LookupError:
        raise Error(f"there is no encoding called `{encoding}`", help='name one such as "cp1250"') from None
    except UnicodeError as error:
        line = 1 + content.count(b"\n", 0, getattr(error, "start", 0))
        raise Error(
            f"{name}, line {line}, is not text in {encoding or 'UTF-8'}",
            help='correct it, or name a table\'s encoding on the `data` line, as in: encoding "cp1250"',
        ) from None


def plain_text(text: str) -> str:
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
