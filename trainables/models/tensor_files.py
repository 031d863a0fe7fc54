"""Write and read safetensors files one tensor at a time, to limit the memory that this takes."""

import json
from collections.abc import Iterator, Mapping
from typing import IO

import torch
from safetensors import safe_open
from torch import Tensor

from nlichain.trainables.common.transfers import path_of

# The safetensors code of each dtype, in the order in which safetensors sorts tensors in a file.
_CODES = {
    torch.int64: "I64", torch.float64: "F64", torch.float32: "F32", torch.int32: "I32", torch.bfloat16: "BF16",
    torch.float16: "F16", torch.int16: "I16", torch.int8: "I8", torch.uint8: "U8", torch.bool: "BOOL",
}  # fmt: skip


def serialized(tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None = None) -> Iterator[memoryview]:
    """Yield the bytes that `safetensors.torch.save` would return, one tensor at a time.

    The library's own writers need every tensor in CPU memory at once.
    """
    names = sorted(tensors, key=lambda name: (list(_CODES).index(tensors[name].dtype), name))
    header: dict[str, object] = {"__metadata__": metadata} if metadata else {}
    end = 0
    for name in names:
        tensor = tensors[name]
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": (end, end + tensor.nbytes),
        }
        end += tensor.nbytes
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    yield memoryview(len(text).to_bytes(8, "little") + text)
    for name in names:
        yield tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data


class StoredTensors(Mapping[str, Tensor]):
    """A mapping that reads a tensor from a safetensors file on each access. It keeps the file open while it exists."""

    def __init__(self, file: IO[bytes]) -> None:
        # With memory mapping, the file's pages would count towards the memory of the process.
        self._file = safe_open(path_of(file), "pt", backend="pread")
        self._names = dict.fromkeys(self._file.offset_keys())

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._names:
            raise KeyError(name)
        return self._file.get_tensor(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
