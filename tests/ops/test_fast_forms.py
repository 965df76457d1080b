"""Each fast operation against its plain form in float64: values, and the gradient of every input.

The large cases span several chunks and reach oneDNN and recycled memory.
"""

from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import normal
from torch.testing import assert_close

from dhsl_dist.ops import dense
from dhsl_dist.ops.dense import ONEDNN_LEAST_PRODUCTS, chunk_rows, gram, matmul_no_grad
from dhsl_dist.ops.gated_fusion import Activation, FusionWeights, gated_fusion, plain_gated_fusion
from dhsl_dist.ops.indexing import group_by, kth_smallest, sort_in_place
from dhsl_dist.ops.recycling import LEAST_BYTES
from dhsl_dist.ops.sampled_softmax import plain_sampled_softmax, sampled_softmax
from dhsl_dist.ops.sparse import pair_dots, plain_pair_dots, plain_sparse_product, sparse_product
from dhsl_dist.ops.unit_length import plain_unit_length, unit_length

LARGE, WIDTH = 17_000, 64
ERRORS = {torch.float64: 1e-12, torch.float32: 1e-5, torch.bfloat16: 3e-2}  # of the norm
each_dtype = pytest.mark.parametrize("dtype", ERRORS)


@pytest.fixture(autouse=True, scope="module")
def prefer_onednn():
    """Also on a CPU where it would not be the faster."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dense, "PREFER_ONEDNN", torch.backends.mkldnn.is_available())
        yield


def integers(seed, bound, count):
    return torch.randint(bound, (count,), generator=torch.Generator().manual_seed(seed)).int()


def value_and_gradients(function, inputs):
    inputs = [x.clone().requires_grad_() if x.is_floating_point() else x for x in inputs]
    value = function(*inputs)
    probe = normal(9, *value.shape).to(value.dtype)
    return value.detach(), *torch.autograd.grad(
        value, [x for x in inputs if x.requires_grad], probe
    )


def assert_same(fast, plain, *inputs):
    exact = [x.double() if x.is_floating_point() else x for x in inputs]
    error = ERRORS[next(x.dtype for x in inputs if x.is_floating_point())]
    results = value_and_gradients(fast, inputs), value_and_gradients(plain, exact)
    for found, expected in zip(*results, strict=True):
        assert found.shape == expected.shape
        assert (found - expected).norm() <= error * expected.norm()


def test_the_large_cases_reach_the_fast_branches():
    step = chunk_rows(torch.empty(0), 2 * WIDTH)
    assert 2 * step < LARGE
    assert step * WIDTH * WIDTH > ONEDNN_LEAST_PRODUCTS
    assert LARGE * WIDTH * 4 >= LEAST_BYTES


@pytest.mark.parametrize("rows", [3, LARGE])
def test_dense_products(rows):
    left, right, bias = normal(0, rows, 96), normal(1, 80, 96), normal(2, 80)
    found = matmul_no_grad(left.float(), right.float(), bias.float())
    assert_close(found.double(), left @ right.T + bias, atol=1e-4, rtol=0)
    assert_close(gram(left.float(), left.float()).double(), left.T @ left, atol=1e-3, rtol=1e-5)


@pytest.mark.parametrize("rows", [3, LARGE])
@pytest.mark.parametrize(
    "operation",
    [
        lambda x: matmul_no_grad(x, torch.ones(WIDTH, WIDTH)),
        lambda x: matmul_no_grad(torch.ones(WIDTH, WIDTH), x),
        lambda x: matmul_no_grad(x.detach(), torch.ones(WIDTH, WIDTH), x[0]),
        lambda x: gram(x, x.detach()),
        lambda x: kth_smallest(x, 1),
        lambda x: sort_in_place(x[0]),
    ],
)
def test_an_operation_without_a_gradient_refuses_to_lose_one(operation, rows):
    with pytest.raises(RuntimeError, match="no gradient"):
        operation(torch.ones(rows, WIDTH, requires_grad=True))


def check_sparse(rows, columns, entries, width, dtype):
    row, column = integers(0, rows, entries), integers(1, columns, entries)
    left, right = normal(2, rows, width).to(dtype), normal(3, columns, width).to(dtype)
    assert_same(pair_dots, plain_pair_dots, left, right, row, column)
    offsets, weights = group_by(row, rows)[0], normal(4, entries).to(dtype)
    assert_same(sparse_product, plain_sparse_product, offsets, column, weights, right)
    unweighted = (partial(f, offsets, column, None) for f in (sparse_product, plain_sparse_product))
    assert_same(*unweighted, right)


@given(st.integers(1, 9), st.integers(1, 9), st.integers(0, 40), st.integers(1, 5))
def test_sparse_operations_with_empty_rows_and_repeated_entries(rows, columns, entries, width):
    check_sparse(rows, columns, entries, width, torch.float64)


@each_dtype
def test_large_sparse_operations(dtype):
    check_sparse(LARGE, 3000, 30_000, WIDTH, dtype)


@each_dtype
def test_unit_length(dtype):
    rows = normal(0, LARGE, WIDTH).to(dtype)
    assert_same(unit_length, plain_unit_length, rows)
    assert_same(unit_length, plain_unit_length, rows[:2] * 0)


@each_dtype
@pytest.mark.parametrize("activation", Activation)
def test_gated_fusion(activation, dtype):
    # Multiples of 1/8 keep rounding from moving a product across relu's kink.
    states, projection = (normal(0, 2, LARGE // 2, WIDTH), normal(1, 2, WIDTH, WIDTH))
    shapes = (2, WIDTH), (2,), (2, WIDTH, WIDTH)
    others = [normal(seed, *shape) / 8 for seed, shape in enumerate(shapes, 2)]
    inputs = [x.to(dtype) for x in (states.round(), projection.round() / 8, *others)]

    def part(function, index):
        return lambda states, *weights: function(states, FusionWeights(*weights), activation)[index]

    assert_same(part(gated_fusion, 0), part(plain_gated_fusion, 0), *inputs)
    gates = (part(function, 1)(*inputs) for function in (gated_fusion, plain_gated_fusion))
    assert_close(*gates, atol=ERRORS[dtype], rtol=0)


def softmax_inputs(sizes, negatives, positives, scale=1, dtype=torch.float64):
    queries, items, precision = sum(sizes), 2 * negatives, torch.promote_types(dtype, torch.float32)
    vectors = normal(0, queries, WIDTH) * scale, normal(1, items, WIDTH) / 8
    bias, logits, weights = normal(2, items), normal(3, positives), normal(4, positives).abs()
    return (
        *(x.to(dtype) for x in vectors),
        *(x.to(precision) for x in (bias, logits, weights)),
        integers(0, queries, positives).sort().values,
        integers(1, items, len(sizes) * negatives).long().view(len(sizes), -1),
    )


def check_softmax(sizes, *shape):
    fast, plain = (
        lambda *inputs, function=function: function(*inputs, sizes)
        for function in (sampled_softmax, plain_sampled_softmax)
    )
    assert_same(fast, plain, *softmax_inputs(sizes, *shape))


SIZES = st.lists(st.integers(0, 5), min_size=1, max_size=4).filter(any)


@given(SIZES, st.integers(1, 9), st.integers(0, 20), st.sampled_from([1, 1000]))
def test_sampled_softmax_with_empty_groups_and_huge_logits(sizes, negatives, positives, scale):
    check_softmax(sizes, negatives, positives, scale)


@each_dtype
def test_large_sampled_softmax(dtype):
    check_softmax([2500, 500], 1024, 6000, 1, dtype)


def test_sampled_softmax_refuses_what_would_give_a_wrong_gradient():
    queries, *others, rows, picks = softmax_inputs([3, 3], 4, 10)
    for wrong in ((rows.flip(0), picks, [3, 3]), (rows, picks, [3, 1])):
        with pytest.raises(ValueError, match="must cover the queries"):
            sampled_softmax(queries, *others, *wrong)
    loss = sampled_softmax(queries.requires_grad_(), *others, rows, picks, [3, 3])
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
