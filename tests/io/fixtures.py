#!/usr/bin/env python3
"""Makes the files in fixtures/ with the real NumPy and safetensors, and has them read the ones that Tenon wrote.

files_test.cpp holds the other half: Tenon must read the first kind, and write the second kind byte for byte.
Needs numpy, safetensors and, for bf16, torch.
"""

import gzip
import importlib
import io
import zipfile
from pathlib import Path
from typing import Any

# By name, since they are not installed with the linters.
np, torch, safetensors, safetensors_torch = map(
    importlib.import_module, ["numpy", "torch", "safetensors", "safetensors.torch"]
)

FIXTURES = Path(__file__).resolve().parent / "fixtures"
MATRIX = np.array([[1.5, -2, 3], [4, 5, 65504]], "f4")
CUBE = np.arange(24, dtype="i2").reshape(2, 3, 4)


class Pipe(io.RawIOBase):
    """Cannot seek, so a zip file's checksums come after its members."""

    def __init__(self) -> None:
        self.written = b""

    def write(self, data: Any) -> int:
        self.written += bytes(data)
        return len(data)


def extremes() -> dict[str, Any]:
    """The ends of each type's range, by NumPy's code for it."""
    arrays = {"b1": np.array([False, True]), "u8": np.array([0, 2**63 - 1], "u8")}
    for code in ["u1", "u2", "u4", "i1", "i2", "i4", "i8"]:
        arrays[code] = np.array([np.iinfo(code).min, np.iinfo(code).max], code)
    for code in ["f2", "f4", "f8"]:
        limits = np.finfo(code)
        arrays[code] = np.array([limits.min, limits.smallest_subnormal, -np.inf, np.nan], code)
    return arrays


def write_numpy() -> None:
    for version in [1, 2, 3]:
        with open(FIXTURES / f"version{version}.npy", "wb") as file:
            np.lib.format.write_array(file, MATRIX, version=(version, 0))
    np.save(FIXTURES / "fortran_big_endian.npy", np.asfortranarray(CUBE.astype(">i2")))
    (FIXTURES / "gzipped.npy.gz").write_bytes(gzip.compress((FIXTURES / "version1.npy").read_bytes(), mtime=0))

    np.savez(FIXTURES / "little_endian.npz", **extremes())
    swapped = {code: array.astype(">" + code) for code, array in extremes().items()}
    np.savez_compressed(FIXTURES / "big_endian_compressed.npz", **swapped)
    for name, save in [("piped.npz", np.savez), ("piped_compressed.npz", np.savez_compressed)]:
        pipe = Pipe()
        save(pipe, MATRIX, scalar=np.float64(7), empty=np.zeros((0, 3), "f4"))
        (FIXTURES / name).write_bytes(pipe.written)


def write_mixed() -> None:
    """Two tensors, between members that are none."""
    arrays = {
        "names": np.array(["PK\x07\x08", "b"]),
        "raw": np.array([b"PK\x07\x08" * 5]),
        "first": MATRIX,
        "config": np.array({"rate": 0.1}),
        "waves": np.array([1j]),
        "records": np.zeros(2, [("a", "f4")]),
        "huge": np.array([2**63, 1], "u8"),
        "last": MATRIX,
    }
    for name, save in [("mixed", np.savez), ("mixed_compressed", np.savez_compressed)]:
        pipe = Pipe()
        save(pipe, **arrays)
        (FIXTURES / f"{name}_piped.npz").write_bytes(pipe.written)
        save(FIXTURES / f"{name}.npz", **arrays)
    with zipfile.ZipFile(FIXTURES / "with_notes.npz", "w") as archive:
        for name, method in [("folder/", zipfile.ZIP_STORED), ("meta.pkl", zipfile.ZIP_DEFLATED)]:
            archive.writestr(zipfile.ZipInfo(name), "", method)
        archive.writestr(zipfile.ZipInfo("notes.txt"), "Made up.")
        archive.writestr(zipfile.ZipInfo("squeezed.npy"), (FIXTURES / "version1.npy").read_bytes(), zipfile.ZIP_BZIP2)
        archive.writestr(zipfile.ZipInfo("last.npy"), (FIXTURES / "version1.npy").read_bytes())


def write_safetensors() -> None:
    tensors = {code: torch.from_numpy(array) for code, array in extremes().items()}
    tensors["bf16"] = torch.tensor([-1.5, 2.0**100], dtype=torch.bfloat16)
    safetensors_torch.save_file(tensors, FIXTURES / "types.safetensors", metadata={"note": 'naïve "text"\n'})


def check_what_tenon_wrote() -> None:
    expected = {str(np.dtype(code)): np.array([0, 1, 1], code) for code in ["b1", "u1", "i4", "i8", "f4", "f8"]}
    expected |= {"größe/transposed": MATRIX.T, "scalar": np.array(7.0), "empty": np.zeros((0, 3), "f4")}
    np.testing.assert_array_equal(np.load(FIXTURES / "by_tenon.npy"), MATRIX, strict=True)
    with safetensors.safe_open(FIXTURES / "by_tenon.safetensors", "numpy") as archive:
        assert archive.metadata() == {"note": 'naïve "text"\n'}
        from_safetensors = {name: archive.get_tensor(name) for name in list(archive.keys())}
    for found in [from_safetensors, dict(np.load(FIXTURES / "by_tenon.npz"))]:
        assert found.keys() == expected.keys()
        for name, array in expected.items():
            np.testing.assert_array_equal(found[name], array, strict=True)


if __name__ == "__main__":
    write_numpy()
    write_mixed()
    write_safetensors()
    check_what_tenon_wrote()
