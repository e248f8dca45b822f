"""Samples in the form that the C++ code reads: lists of named buffers, by index."""

import itertools
import pickle
import tempfile
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from ._core import Error

# A name, ONNX's number for the type, a shape and the bytes.
Array = tuple[str, int, tuple[int, ...], NDArray[np.uint8]]

ONNX_TYPES = {
    "float32": 1,
    "uint8": 2,
    "int8": 3,
    "uint16": 4,
    "int16": 5,
    "int32": 6,
    "int64": 7,
    "bool": 9,
    "float16": 10,
    "float64": 11,
    "uint32": 12,
    "uint64": 13,
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
    "float4_e2m1fn": 23,
    "float8_e8m0fnu": 24,
}


@runtime_checkable
class Indexed(Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def encode_array(name: str, value: object) -> Array:
    array = np.asarray(value)
    if array.dtype.name in ("int4", "uint4", "int2", "uint2"):
        array = array.astype(np.int8)
    if array.dtype.name not in ONNX_TYPES:
        raise Error(f"array {name!r} has the type {array.dtype}, which no model input can have")
    array = np.require(array, None if array.dtype.isnative else array.dtype.newbyteorder(), ["C", "A"])
    return name, ONNX_TYPES[array.dtype.name], array.shape, array.reshape(-1).view(np.uint8)


def encode_sample(sample: object) -> list[Array]:
    if isinstance(sample, Mapping):
        return [encode_array(str(name), value) for name, value in sample.items()]
    arrays = sample if isinstance(sample, tuple | list) else [sample]
    return [encode_array(f"arr_{place}", value) for place, value in enumerate(arrays)]


class Lent:
    """Reads the caller's sequence on request."""

    def __init__(self, samples: Indexed) -> None:
        self._samples = samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> list[Array]:
        return encode_sample(self._samples[index])


class Spooled:
    """Calibration and diagnosis read samples again, so those of an iterator wait in a nameless temporary file."""

    def __init__(self, samples: Iterable[object]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._offsets = []
        for sample in samples:
            self._offsets.append(self._file.tell())
            pickle.dump(encode_sample(sample), self._file, protocol=5)

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> list[Array]:
        self._file.seek(self._offsets[index])
        sample: list[Array] = pickle.load(self._file)
        return sample


class Excerpt:
    """What a worker needs of some samples: a stretch, and the first, which settles how all are matched."""

    def __init__(self, samples: Indexed, first: int, end: int) -> None:
        self._count = len(samples)
        self._samples = {index: samples[index] for index in {0, *range(first, end)} if index < self._count}

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> Any:
        return self._samples[index]


def open_samples(samples: Any, most: int | None = None) -> Indexed:
    if isinstance(samples, Lent | Spooled):
        return samples
    if isinstance(samples, Mapping) or hasattr(samples, "__array__"):
        return Lent([samples])
    return Lent(samples) if isinstance(samples, Indexed) else Spooled(itertools.islice(samples, most))
