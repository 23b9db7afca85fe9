"""Files of tensors under a JSON header, for caches and checkpoints. They are plain .npz, and nothing is pickled."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pliant._errors import InputError
from pliant._files import PathLike, atomic_write

_MAX_BYTES = 2**35


def write_archive(path: PathLike, header: dict[str, Any], tensors: Sequence[Tensor]) -> None:
    text = np.array(json.dumps({**header, "count": len(tensors)}))
    with atomic_write(path) as draft, open(draft, "wb") as file:
        np.savez(file, *(tensor.detach().cpu().numpy() for tensor in tensors), header=text)


def read_archive(path: PathLike) -> tuple[dict[str, Any], list[Tensor]]:
    try:
        with open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
            if sum(entry.file_size for entry in archive.zip.infolist()) > _MAX_BYTES or archive.zip.testzip():
                raise ValueError("wrong size or checksum")
            header = json.loads(str(archive["header"]))
            return header, [torch.from_numpy(archive[f"arr_{k}"]) for k in range(header["count"])]
    except FileNotFoundError as error:
        raise InputError(f"{path}: does not exist. Check the path.") from error
    except Exception as error:  # damage can surface as almost any error of zipfile, NumPy or json
        raise InputError(f"{path}: is damaged, or was not written by pliant. Use another file.") from error
