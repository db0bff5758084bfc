"""Numbers and booleans, from the text that people type for them.

Each function raises ValueError, with the cause and the way out as its message.
"""

import re
from decimal import Decimal, InvalidOperation

DIGITS = r"[0-9]+(_[0-9]+)*"
DECIMAL = rf"[-+]?({DIGITS}(\.({DIGITS})?)?|\.{DIGITS})(e[-+]?[0-9]+)?"
HEXADECIMAL = r"0x[0-9a-f]{1,16}"
NOT_FINITE = r"[-+]?\.?(inf|nan)"
GROUPED = r"[-+]?[1-9][0-9]{0,2}\.[0-9]{3}"  # 1.000 is a thousand in much of the world
MAX_WHOLE = 10**30
TRUE, FALSE = ("true", "yes", "y", "on", "1"), ("false", "no", "n", "off", "0")


def whole_number(text: str) -> int:
    text = text.strip().lower()
    if re.fullmatch(HEXADECIMAL, text):
        return int(text, 16)
    if re.fullmatch(GROUPED, text):
        raise ValueError(f"is ambiguous: write {text.replace('.', '')}, or a number with no point")
    if not re.fullmatch(DECIMAL, text):
        raise ValueError("is not a whole number: write one as in 2500000, 2_500_000 or 2.5e6")
    try:
        value = Decimal(text)  # a float would round the long ones
    except InvalidOperation as error:
        raise ValueError("has too large an exponent") from error
    if value.copy_abs() > MAX_WHOLE:
        raise ValueError("is too large")
    if value != int(value):
        raise ValueError("is not a whole number")
    return int(value)


def number(text: str) -> float:
    """Infinity and NaN are left to the setting's own range."""
    text = text.strip().lower()
    if re.fullmatch(NOT_FINITE, text):
        return float(text.replace(".", ""))
    if not re.fullmatch(DECIMAL, text):
        raise ValueError("is not a number: write one as in 0.003 or 3e-3")
    return float(text)


def boolean(text: str) -> bool:
    text = text.strip().lower()
    if text not in (*TRUE, *FALSE):
        raise ValueError("is neither true nor false")
    return text in TRUE
