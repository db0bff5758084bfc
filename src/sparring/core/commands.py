"""Writes the commands that Sparring prints, so that they can be pasted into the user's shell."""

import re
import shlex
import sys
from pathlib import Path

# PowerShell splits a bare word at a comma, and one that starts with a dash at a dot or a colon.
_BARE_ON_WINDOWS = re.compile(r"[\w=+/\\.:][\w=+/\\.:-]*|-[\w=-]*", re.ASCII)
# Between double quotes, PowerShell still reads variables, escapes and typographic quotes.
_READ_BY_POWERSHELL = re.compile(r"\$[\w{($?^:]|[`\u201c-\u201e]")


def shell_command(*words: str | Path) -> str:
    """For a POSIX shell or, on Windows, for both cmd and PowerShell."""
    quote = _quote_for_windows if sys.platform == "win32" else shlex.quote
    return " ".join(quote(str(word)) for word in words)


def sparring_command(*arguments: str | Path) -> str:
    """Starts Sparring as this process was started: installed, or in a checkout."""
    return shell_command(*(["sparring"] if _installed() else ["uv", "run", "main.py"]), *arguments)


def package_command(*words: str | Path) -> str:
    """Starts a program of a package beside Sparring, which a checkout does not put on the PATH."""
    return shell_command(*([] if _installed() else ["uv", "run"]), *words)


def _installed() -> bool:
    return Path(sys.argv[0]).stem == "sparring"


def _quote_for_windows(word: str) -> str:
    if _BARE_ON_WINDOWS.fullmatch(word):
        return word
    if _READ_BY_POWERSHELL.search(word):  # no form suits both, and PowerShell is the default
        return "'" + re.sub(r"['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    # A program takes a backslash before a quote as an escape.
    return '"' + re.sub(r'\\+(?="|\Z)', r"\g<0>\g<0>", word).replace('"', '""') + '"'
