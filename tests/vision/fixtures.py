#!/usr/bin/env python3
"""Makes the images in fixtures/, and by_pillow.npz with what Pillow makes of them. Needs numpy and Pillow."""

import importlib
import io
import struct
import zlib
from pathlib import Path
from typing import Any

# By name, since they are not installed with the linters.
np, Image, ImageOps = map(importlib.import_module, ["numpy", "PIL.Image", "PIL.ImageOps"])

FIXTURES = Path(__file__).resolve().parent / "fixtures"
RANDOM = np.random.default_rng(1)
# The first row and column of each interlaced pass, and its steps.
PASSES = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def noise(channels: int, levels: int = 256, height: int = 5, width: int = 7) -> Any:
    return RANDOM.integers(0, levels, (height, width, channels))


def chunk(name: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def packed(row: Any, bits: int) -> bytes:
    return bytes(np.packbits(row.reshape(-1, 1) >> np.arange(bits)[::-1] & 1))


def png(samples: Any, kind: int, bits: int = 8, before: bytes = b"", after: bytes = b"", laced: bool = False) -> bytes:
    """Pillow cannot write every kind."""
    passes = [samples[y::down, x::across] for y, x, down, across in PASSES] if laced else [samples]
    rows = b"".join(b"\0" + packed(row, bits) for part in passes for row in part if row.size)
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], bits, kind, 0, 0, laced))
    return b"\x89PNG\r\n\x1a\n" + header + before + chunk(b"IDAT", zlib.compress(rows)) + after + chunk(b"IEND", b"")


def jpeg(mode: str, **options: Any) -> bytes:
    out = io.BytesIO()
    pixels = noise(len(mode), height=19, width=21).astype("u1").tobytes()
    Image.frombytes(mode, (21, 19), pixels).save(out, "JPEG", quality=30, optimize=True, **options)
    return out.getvalue()


def exif(orientation: int, order: str) -> bytes:
    """The orientation comes after another entry."""
    entries = struct.pack(order + "HHII", 0x100, 4, 1, 7) + struct.pack(order + "HHIHH", 0x112, 3, 1, orientation, 0)
    return (b"MM" if order == ">" else b"II") + struct.pack(order + "HIH", 42, 8, 2) + entries + bytes(4)


def planes(image: Any) -> Any:
    return np.atleast_3d(image).transpose(2, 0, 1)


def main() -> None:
    palette = chunk(b"PLTE", RANDOM.bytes(3 * 16))
    deep, keyed = noise(4, 65536), noise(3)
    files = {
        **{f"grey{bits}.png": png(noise(1, 2**bits), 0, bits) for bits in (1, 2, 4, 8)},
        "grey_alpha.png": png(noise(2), 4),
        "rgb.png": png(noise(3), 2),
        "rgba.png": png(noise(4), 6),
        "rgb_keyed.png": png(keyed, 2, before=chunk(b"tRNS", struct.pack(">3H", *keyed[1, 2]))),
        "palette.png": png(noise(1, 16), 3, 4, palette),
        "palette_alpha.png": png(noise(1, 16), 3, 8, palette + chunk(b"tRNS", RANDOM.bytes(9))),
        "interlaced.png": png(noise(3, height=9, width=11), 2, laced=True),
        "interlaced_bits.png": png(noise(1, 4), 3, 2, chunk(b"PLTE", RANDOM.bytes(12)), laced=True),
        "gamma.png": png(noise(3), 2, before=chunk(b"gAMA", struct.pack(">I", 100000))),
        "turned_late.png": png(noise(3), 2, after=chunk(b"eXIf", exif(6, ">"))),
        "grey.jpg": jpeg("L"),
        "rgb.jpg": jpeg("RGB"),
        "progressive.jpg": jpeg("RGB", progressive=True, subsampling=0),
        "restarts.jpg": jpeg("RGB", restart_marker_blocks=1),
        "cmyk.jpg": jpeg("CMYK"),
        "ycck.jpg": jpeg("CMYK").replace(b"Adobe\0d\0\0\0\0\0", b"Adobe\0d\0\0\0\0\2"),
    }
    assert b"Adobe\0d\0\0\0\0\2" in files["ycck.jpg"]
    for turn in range(1, 9):
        files[f"turned{turn}.jpg"] = jpeg("RGB", exif=b"Exif\0\0" + exif(turn, "<>"[turn % 2]))

    expected = {}
    for name, data in files.items():
        image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGBA")
        expected["rgba/" + name] = planes(image)
        expected["grey/" + name] = planes(image.convert("L"))
    # Pillow drops the low bytes of these, or clips them.
    files |= {"rgba16.png": png(deep, 6, 16), "grey16.png": png(deep[:, :, :1], 0, 16)}
    expected["samples16"] = planes(deep).astype("i4")

    source = Image.fromarray(noise(3, height=23, width=37).astype("u1"))
    expected["source"] = planes(source)
    for mode, resample in ("linear", Image.BILINEAR), ("cubic", Image.BICUBIC):
        for height, width in (7, 9), (31, 12), (23, 41), (1, 1):
            expected[f"{mode}/{height}x{width}"] = planes(source.resize((width, height), resample))

    for name, data in files.items():
        (FIXTURES / name).write_bytes(data)
    np.savez_compressed(FIXTURES / "by_pillow.npz", **expected)


if __name__ == "__main__":
    main()
