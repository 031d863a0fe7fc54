import tempfile

import safetensors.torch
import torch

from nlichain.trainables.models.tensor_files import _CODES, StoredTensors, serialized

TENSORS = {str(dtype): (9 * torch.rand(3, 5)).to(dtype) for dtype in _CODES} | {
    "10.step": torch.tensor(2.0),
    "9.step": torch.tensor(1.0, requires_grad=True),
    "émpty": torch.zeros(0, 4),
    "turned": torch.rand(2, 3).T,
}


def test_the_bytes_are_those_of_safetensors():
    whole = {name: tensor.detach().contiguous() for name, tensor in TENSORS.items()}
    for metadata in (None, {"format": "pt"}):
        assert b"".join(serialized(TENSORS, metadata)) == safetensors.torch.save(whole, metadata)
    assert b"".join(serialized({})) == safetensors.torch.save({})


def test_a_tensor_on_the_host_is_not_copied():
    _, piece = serialized({"only": (tensor := torch.zeros(4, dtype=torch.uint8))})
    tensor += 1
    assert bytes(piece) == b"\1\1\1\1"


def test_tensors_are_read_from_a_file_that_has_no_name_and_was_closed():
    with tempfile.TemporaryFile() as file:
        file.writelines(serialized(TENSORS))
        stored = StoredTensors(file)
    torch.testing.assert_close(dict(stored), TENSORS, atol=0, rtol=0)
    assert stored.get("other") is None
