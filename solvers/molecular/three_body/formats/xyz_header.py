"""The second line of an extended xyz frame, through ASE, after mending what it would misread without a word."""

import re

from pliant._errors import InputError

_MAX_HEADER = 2**16
# An escape, or a quoted word; a list of numbers or flags; or else a stray mark, as in Bob's, 5" or [0,1).
_MARKS = re.compile(r"""(\\.)|(?<![^\s=])(?:("(?:[^"\\]|\\.)*"|'[^']*'|\{[^{}]*\})|(\[[][\w\s,.+-]{,999}\]))|["'{[]""")
_STRAY_PAIRS = re.compile(r'\\"[^"]*\\"|\\\[[^][]*\]|\\\{[^{}]*\}')
# An = that follows no key, as in energy=2 => converged.
_STRAY_EQUALS = re.compile(r"""(^\s*|\s(?====)|=\s*(?:"(?:[^"\\]|\\.)*"|'[^']*'|\{[^{}]*\}|[^\s="'{]+)\s+)(=+)""")
_KEYS_AND_VALUES = re.compile(r"^|\s(?=[^\s=\d-])|=(?:\s+(?!\s|\w+=))?")  # ends where one may start
_TAG = "\ue000"  # of Unicode's private area


def read_entries(header: str, wanted: set[str]) -> dict[str, str]:
    """The text of each `wanted` key that the header has, in any letter case."""
    if len(header) > _MAX_HEADER:
        raise InputError(f"Its header has {len(header):,} characters, past the limit of {_MAX_HEADER:,}. Shorten it.")
    header = re.sub(r"(\\\W)|\\", lambda m: m[1] or r"\\", header.replace("“", '"').replace("”", '"'))  # as in a path
    header = _MARKS.sub(lambda m: m[1] or (f"{m[2]} " if m[2] else f'"{m[3]}" ' if m[3] else f"\\{m[0]}"), header)
    header = _STRAY_EQUALS.sub(lambda m: m[1] + r"\=" * len(m[2]), header)
    pairs = _pairs(header, wanted)
    keys = [key.lower() for key, _ in pairs]
    if len(set(keys)) < len(keys):  # then stray marks may enclose one, as in note=[was energy=5]
        repeat = next(key for n, (key, _) in enumerate(pairs) if keys[n] in keys[:n])
        pairs = _pairs(_STRAY_PAIRS.sub(lambda m: m[0].replace("=", r"\="), header), wanted)
        if sorted(key.lower() for key, _ in pairs) != sorted(set(keys)):
            raise InputError(f"Its header has {repeat!r} twice. Keep one.")
    return {key.lower(): value for key, value in pairs}


def read_columns(properties: str) -> tuple[dict[str, slice], int]:
    """The columns of each name in `Properties`, in lower case, and how many there are in all. Types play no part."""
    parts, columns, width = properties.lower().split(":"), {}, 0
    if len(parts) % 3 or not all(re.fullmatch("[0-9]{1,6}", count) for count in parts[2::3]):
        raise InputError(f"Properties is {properties[:80]!r}. Give name:type:columns, as in species:S:1:pos:R:3.")
    for name, count in zip(parts[::3], map(int, parts[2::3]), strict=True):
        if name in columns:
            raise InputError(f"Properties has {name!r} twice. Keep one.")
        columns[name], width = slice(width, width + count), width + count
    return columns, width


def _pairs(header: str, wanted: set[str]) -> list[tuple[str, str]]:
    """Each key and value goes to ASE behind a numbered tag. Otherwise it would drop a repeated key, read
    config_type=007 as 7, take the key after an empty value for that value, and refuse a stress of six numbers.
    """
    from ase.io.extxyz import key_val_str_to_dict

    tagged = key_val_str_to_dict(_KEYS_AND_VALUES.sub(lambda m: f"{m[0]}{_TAG}{m.start()}{_TAG}", header))
    pairs = (["".join(text.split(_TAG)[::2]) for text in pair] for pair in tagged.items() if isinstance(pair[1], str))
    return [(key, value) for key, value in pairs if key.lower() in wanted]
