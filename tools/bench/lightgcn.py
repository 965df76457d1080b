"""PyG's LightGCN with BPR, on a CSR adjacency that is normalised once."""

import time
import warnings
from collections.abc import Iterator
from itertools import count

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from dhsl_dist.data.sides import Sides

WIDTH, LAYERS, BATCH, RATE, DECAY = 64, 3, 131_072, 0.02, 1e-4
EPOCHS_BETWEEN_REPORTS = 3


def lightgcn_epochs(
    matrix: scipy.sparse.csr_matrix, rate: float = RATE
) -> Iterator[tuple[float, Sides[Tensor]]]:
    """Now and then, the seconds spent on training so far and the embeddings."""
    from torch_geometric.nn import LightGCN
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor, to_undirected

    torch.manual_seed(0)
    started, (users, items) = time.perf_counter(), matrix.shape
    edges = torch.from_numpy(np.stack(matrix.nonzero())).long() + torch.tensor([[0], [users]])
    with warnings.catch_warnings(action="ignore"):
        normalised = gcn_norm(to_undirected(edges), num_nodes=users + items, add_self_loops=False)
        adjacency = to_torch_csr_tensor(*normalised, size=users + items)
    model = LightGCN(users + items, WIDTH, LAYERS, normalize=False)
    torch.nn.init.normal_(model.embedding.weight, std=0.1)  # as its authors do
    adam = torch.optim.Adam(model.parameters(), rate, fused=True)
    for epoch in count(1):
        for batch in edges[:, torch.randperm(edges.shape[1])].split(BATCH, 1):
            others = torch.stack([batch[0], torch.randint(users, users + items, batch[0].shape)])
            pairs = torch.cat([batch, others], 1)
            scores = model(adjacency, pairs).chunk(2)
            adam.zero_grad()
            model.recommendation_loss(*scores, node_id=pairs.unique(), lambda_reg=DECAY).backward()
            adam.step()
        if epoch % EPOCHS_BETWEEN_REPORTS == 0:
            spent = time.perf_counter() - started
            with torch.no_grad():
                embeddings = model.get_embedding(adjacency)
            yield spent, Sides(*embeddings.split([users, items]))
            started = time.perf_counter() - spent
