"""Mends the malformed JSON of profilers, which paste names and numbers into their text as they are."""

from __future__ import annotations

import json
import re

# A name can hold anything, even what looks like a key. So it is taken up to a key that follows names.
_NAME = re.compile(r'("name"\s*:\s*)"(.*?)"(?=\s*,\s*"(?:pid|tid|cat|ph|ts)"\s*:)', re.DOTALL)
_KEY = re.compile(r'([{,]?)\s*("[^"\\\n]{1,80}"\s*:)')
_CLOSERS = re.compile(r"[\s}\],]*")
_LAST_COMMAS = re.compile(r"[\s,]+(?=[}\]]|$)")
_ESCAPE_OR_NOT = re.compile(r'\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})|[\\"\x00-\x1f]')
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_DECIMAL_COMMA = re.compile(r"-?\d+(\.\d{3})*,\d+([eE][-+]?\d+)?")
_FRACTIONAL_KEY = re.compile(r'"(ts|dur)"|per SM|bandwidth')


def _refuse(word: str) -> None:
    raise ValueError(word)


_DECODER = json.JSONDecoder(parse_constant=_refuse)


def mended(text: str) -> str:
    """Strings are escaped and numbers lose their locale. Any other value that is malformed becomes null."""
    parts = _KEY.split(_NAME.sub(lambda name: name[1] + _quoted(name[2]), text))
    pieces = [parts[0]]
    for place in range(1, len(parts), 3):
        opener, key, value = parts[place : place + 3]
        holds_an_object = parts[place + 3 : place + 4] == ["{"] and not value.strip(" \t\r\n[")
        # Between two objects of an array, the comma stands before the next one's brace.
        comma = "," if parts[place + 3 : place + 4] == ["{"] and not holds_an_object else ""
        pieces += [opener or ",", key, value if holds_an_object else _value(key, value.strip()), comma]
    return "".join(pieces)


def _value(key: str, text: str) -> str:
    """The text is a value, and then the brackets that close after it."""
    try:
        _, end = _DECODER.raw_decode(text)
    except ValueError:
        end = 0
    if end and _CLOSERS.fullmatch(text, end):
        return text[:end] + _LAST_COMMAS.sub("", text[end:])
    if text.startswith('"') and (end := text.rfind('"')) > 0:
        return _quoted(text[1:end].strip('"') if text.startswith('""') else text[1:end]) + text[end + 1 :]
    body = text.rstrip(" \t\r\n},") if text.startswith("[") else text.rstrip(" \t\r\n}],")
    return _bare_value(key, body) + _LAST_COMMAS.sub("", text[len(body) :])


def _bare_value(key: str, text: str) -> str:
    # 1,234 is a fraction only where the key can have one.
    if _GROUPED.fullmatch(text) and not (_FRACTIONAL_KEY.search(key) and _DECIMAL_COMMA.fullmatch(text)):
        return text.replace(",", "")
    if _DECIMAL_COMMA.fullmatch(text):
        return text.replace(".", "").replace(",", ".")
    is_word = re.fullmatch(r"[A-Za-z_][\w :]*", text) and text.lower() not in (
        "nan",
        "inf",
        "infinity",
        "none",
    )
    return f'"{text}"' if is_word else "null"


def _quoted(text: str) -> str:
    """Escapes that are valid stay as they are."""
    return (
        '"' + _ESCAPE_OR_NOT.sub(lambda at: at[0] if len(at[0]) > 1 else json.dumps(at[0])[1:-1], text) + '"'
    )
