"""Writes the code page tables of boundlib-formats from ICU's converters, which follow IBM's CDRA.

It needs ICU's common library (libicu-dev on Debian). The tables are kept in the repository,
so run it only to add a page.
"""

import ctypes
import ctypes.util
import gzip
import json
from pathlib import Path

TABLES = Path(__file__).parent.parent / "crates/boundlib-formats/src/code_page/tables"
EBCDIC = [
    37,
    273,
    277,
    278,
    280,
    284,
    285,
    290,
    297,
    420,
    424,
    500,
    838,
    870,
    871,
    875,
    918,
    1025,
    1026,
    1047,
]
EBCDIC += [1097, 1112, 1122, 1123, 1130, *range(1140, 1150), *range(1153, 1159), 1160, 1164, 4971]
ASCII = [437, 720, 737, 775, 850, 852, 855, 857, 858, *range(860, 867), 869, 921, 922, 1125, 1129]
# Each mixed page, and the number of its double-byte half.
MIXED = {930: 300, 939: 300, 933: 834, 935: 837, 937: 835, 1364: 4930, 1388: 4933, 1390: 16684, 1399: 16684}
DOUBLE_BYTES = range(0x40, 0xFF)
UNASSIGNED = "\ufffd"

library = ctypes.util.find_library("icuuc") or "libicuuc.so"
convert = getattr(ctypes.CDLL(library), "ucnv_convert_" + library.split(".")[2])


def recode(data: bytes, source: str, target: str) -> bytes:
    out, status = ctypes.create_string_buffer(16), ctypes.c_int(0)
    length = convert(target.encode(), source.encode(), out, len(out), data, len(data), ctypes.byref(status))
    assert status.value <= 0, (source, status.value)
    return out.raw[:length]


def character(page: int, code: bytes) -> str:
    """Only a character that comes back as the same bytes counts."""
    text = recode(code, f"ibm-{page}", "utf-8")
    is_exact = len(text.decode()) == 1 and recode(text, "utf-8", f"ibm-{page}") == code
    return text.decode() if is_exact else UNASSIGNED


def main() -> None:
    lines = []
    for page in sorted([*EBCDIC, *ASCII, *MIXED]):
        # IBM rotates three control codes in its PC pages, which no file does.
        same = range(128 if page in ASCII else 0)
        chars = "".join(chr(byte) if byte in same else character(page, bytes([byte])) for byte in range(256))
        entry = {"double": MIXED.get(page), "single": chars}
        lines.append(f'"{page}": {json.dumps(entry, ensure_ascii=False)}')
    (TABLES / "single.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for half, page in {half: page for page, half in MIXED.items()}.items():
        codes = (bytes([0x0E, high, low, 0x0F]) for high in DOUBLE_BYTES for low in DOUBLE_BYTES)
        chars = "".join(character(page, code) for code in codes)
        (TABLES / f"{half}.gz").write_bytes(gzip.compress(chars.encode(), mtime=0))


if __name__ == "__main__":
    main()
