"""The sum of sparse tensors, such as DDP's gradients: every rank gathers all entries and adds them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..errors import MismatchError


def all_reduce(tensor: Tensor, ranks: int, all_gather: Callable[[list[Tensor], Tensor], object]) -> None:
    own = tensor.detach().coalesce()

    def gathered(part: Tensor, lengths: list[int]) -> Tensor:
        whole = part.new_empty(sum(lengths), *part.shape[1:])
        all_gather(list(whole.split(lengths)), part)
        return whole

    header = torch.tensor([[own._nnz(), own.sparse_dim(), *own.shape]], device=own.device)
    headers = gathered(header, [1] * ranks).tolist()
    for rank, (_, dimensions, *shape) in enumerate(headers):
        if [dimensions, *shape] != headers[0][1:]:
            raise MismatchError(
                f"ranks disagree on a sparse all_reduce: rank 0 has the shape {headers[0][2:]} with "
                f"{headers[0][1]} sparse dimensions, and rank {rank} has {shape} with {dimensions}"
            )
    counts = [it[0] for it in headers]
    indices, values = gathered(own.indices().t(), counts).t(), gathered(own.values(), counts)
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        tensor.copy_(torch.sparse_coo_tensor(indices, values, own.shape, check_invariants=False).coalesce())
