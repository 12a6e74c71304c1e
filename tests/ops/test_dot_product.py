"""`dot_product_attention` against JAX's own, and its noise."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.extend.random import threefry_2x32
from scipy import stats

from uajax import UajaxError, dot_product_attention
from uajax._runtime.pair_noise import threefry

pytestmark = pytest.mark.usefixtures("strict_dtypes", "exact_products")
KEY = jax.random.key(0)
B, T, S, N, K, H = 2, 5, 6, 4, 2, 3
LONG = 150  # one whole block and a part of another


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def close(actual, expected, tolerance=1e-5):
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=tolerance, equal_nan=False)


def with_gradients(function, cotangent, *args):
    output, pull = jax.vjp(function, *args)
    return output, pull(cotangent)


def inputs(t=T, s=S, seed=0):
    return normal((B, t, N, H), (B, s, K, H), (B, s, K, H), seed=seed)


@partial(jax.jit, static_argnames=("is_causal", "local_window_size"))
def ours_and_jaxs(args, cotangent, mask, **options):
    theirs = partial(jax.nn.dot_product_attention, mask=mask, **options)
    ours = partial(dot_product_attention, mask=mask, sigma=0.0, rng=KEY, **options)
    return [with_gradients(f, cotangent, *args) for f in (ours, theirs)]


@pytest.mark.parametrize("causal, window", [(False, (1, 2)), (True, None)])
@given(seed=st.integers(0, 999), density=st.floats(0, 1))
def test_without_noise_it_is_jaxs_on_rows_with_a_real_key_and_zero_on_others(
    causal, window, seed, density
):
    rng = np.random.default_rng(seed)
    bias, cotangent = normal((1, N, T, S), (B, T, N, H), seed=seed + 1)
    mask = rng.random((B, N, T, S)) < density
    t, s = rng.integers(1, [[T + 1], [S + 1]], (2, B), np.int32)
    rows, columns = np.arange(T)[:, None], np.arange(S)
    real = mask & (rows < t[:, None, None, None]) & (columns < s[:, None, None, None])
    real &= columns <= rows if causal else (columns >= rows - 1) & (columns <= rows + 2)
    alive = real.any(-1).transpose(0, 2, 1)[..., None]
    (output, gradients), (expected, expected_gradients) = ours_and_jaxs(
        (*inputs(seed=seed), bias),
        cotangent * alive,
        mask,
        scale=0.7,
        is_causal=causal,
        local_window_size=window,
        query_seq_lengths=t,
        key_value_seq_lengths=s,
    )
    close((output, gradients), (np.asarray(expected) * alive, expected_gradients))


@pytest.mark.parametrize("dtype, tolerance", [(jnp.float32, 1e-5), (jnp.bfloat16, 3e-2)])
def test_unbatched_inputs_keep_their_shape_and_type(dtype, tolerance):
    args = [x[0].astype(dtype) for x in inputs()]
    ours = dot_product_attention(*args, sigma=0.0, rng=KEY, return_residual=True)
    with jax.numpy_dtype_promotion("standard"):
        theirs = jax.jit(partial(jax.nn.dot_product_attention, return_residual=True))(*args)
    assert [x.dtype for x in ours] == [dtype, dtype]
    close(*jax.tree.map(lambda x: np.asarray(x, np.float32), (ours, theirs)), tolerance)


@partial(jax.jit, static_argnames="implementation")
def noisy(args, cotangent, mask, implementation=None):
    def attention(q, k, v, bias, *sigma):
        return dot_product_attention(
            q, k, v, bias, mask, sigma=sigma, rng=KEY, is_causal=True, implementation=implementation
        )

    return with_gradients(attention, cotangent, *args)


def long_case():
    shapes = (LONG, LONG), (B, N, LONG, 1), (N, 1, LONG), (B, LONG, N, H)
    bias, of_query, of_key, cotangent = normal(*shapes, seed=1)
    real = np.random.default_rng(0).random(LONG) < 0.8
    return [*inputs(LONG, LONG), bias, abs(of_query), abs(of_key)], cotangent, real


def test_blocks_give_the_same_sample_and_gradients():
    args, cotangent, real = long_case()
    mask = real[:, None] & real
    close(noisy(args, cotangent, mask, "blockwise"), noisy(args, cotangent, mask, "xla"), 3e-5)


@pytest.mark.parametrize("implementation", ["xla", "blockwise"])
def test_nan_in_padding_changes_no_output_or_gradient(implementation):
    args, cotangent, real = long_case()
    mask = real[:, None] & real
    where = [real[:, None, None]] * 3 + [mask, real[:, None], real]
    spoiled = [np.where(keep, x, np.float32("nan")) for keep, x in zip(where, args, strict=True)]
    result = noisy(spoiled, cotangent, mask, implementation)
    close(result, noisy(args, cotangent, mask, implementation), 0)
    assert not np.asarray(result[0])[:, ~real].any()


def test_gradients_match_finite_differences():
    args, cotangent, real = long_case()

    def run(args):
        return noisy(args, cotangent, real[:, None] & real, "blockwise")

    for index, gradient in enumerate(map(np.asarray, run(args)[1])):
        step = 0.03 * gradient / np.linalg.norm(gradient)
        up, down = (
            np.vdot(run([*args[:index], args[index] + d, *args[index + 1 :]])[0], cotangent)
            for d in (step, -step)
        )
        assert up - down == pytest.approx(2 * np.vdot(gradient, step), rel=0.01)


def test_padding_anywhere_moves_no_noise():
    args, real = inputs(S, S), np.array([0, 1, 1, 0, 1, 0], bool)
    padded = dot_product_attention(*args, mask=real[:, None] & real, sigma=1.0, rng=KEY)
    bare = dot_product_attention(*(x[:, real] for x in args), sigma=1.0, rng=KEY)
    close(np.asarray(padded)[:, real], bare)


@partial(jax.jit, static_argnums=1)
def drawn_scores(sigma, samples):
    """[samples, B, N, T, S]: with μ = 0 and one-hot values, the output gives the scores away."""
    zeros, eye = np.zeros((B, S, N, S), "f4"), np.tile(np.eye(S, dtype="f4")[:, None], (B, 1, N, 1))
    attention = partial(dot_product_attention, zeros[:, :T], zeros, eye, return_residual=True)
    keys = jax.random.split(KEY, samples)
    weights, total = jax.vmap(lambda rng: attention(sigma=sigma, rng=rng))(keys)
    return jnp.swapaxes(jnp.log(weights) + total[..., None], 2, 3)


def test_the_noise_is_standard_normal_and_independent_for_each_pair():
    scores = np.asarray(drawn_scores(1.0, 4000)).reshape(4000, -1)
    assert stats.kstest(scores.ravel(), "norm").pvalue > 0.01
    assert np.mean(abs(scores) > 3.5) == pytest.approx(2 * stats.norm.sf(3.5), rel=0.15)
    for power in (1, 2):
        assert abs(np.corrcoef(scores.T**power) - np.eye(B * N * T * S)).max() < 0.1


def test_every_shape_of_sigma_scales_the_same_noise():
    of_query, of_key, of_pair = map(abs, normal((N, T, 1), (B, 1, 1, S), (T, S)))
    epsilon = np.asarray(drawn_scores(1.0, 1))
    for sigma in (of_query, of_key, of_pair):
        close(drawn_scores(sigma, 1), sigma * epsilon)
    close(drawn_scores((of_query, of_key), 1), of_query * of_key * epsilon)


def test_the_generator_is_jaxs_threefry():
    key, counters = np.array([7, 2**32 - 3], "u4"), np.arange(8, dtype="u4") * 500_000_003
    ours = threefry((key[:1], key[1:]), counters[:4], counters[4:])
    np.testing.assert_array_equal(np.concatenate(ours), threefry_2x32(key, counters))


def test_memory_is_linear_in_the_length_forward_and_backward():
    def temporary_bytes(length):
        def loss(x, sigma):
            factors = (sigma[:, None], sigma)
            return dot_product_attention(x, x, x, sigma=factors, rng=KEY, is_causal=True).sum()

        args = [jax.ShapeDtypeStruct(shape, "f4") for shape in ((length, 2, 8), (length,))]
        program = jax.jit(jax.value_and_grad(loss, (0, 1))).lower(*args).compile()
        return program.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(8192) < 4.2 * temporary_bytes(2048)


@pytest.mark.parametrize(
    "change, message",
    [
        ({"sigma": np.ones((B, T))}, r"sigma has shape \(2, 5\).*\[..., 5, 1\] for each query"),
        ({"sigma": (np.ones(S), np.ones((T, 1)))}, "sigma's factors"),
        ({"sigma": None}, "give 0.0"),
        ({"rng": None}, "give a PRNG key"),
        ({"mask": np.ones((B, S), bool)}, "mask has shape"),
        ({"bias": np.ones((1, 1, 1, 1, 1))}, "bias has shape"),
        ({"implementation": "cudnn"}, "use 'xla', 'blockwise'"),
        ({"query_seq_lengths": np.ones(B)}, "give 2 integers"),
        ({"local_window_size": (1, 2, 3)}, r"\(left, right\)"),
        ({"query": np.ones((B, T, 3, H), "f4")}, "not a multiple"),
        ({"query": np.ones((T, H), "f4")}, "they must be"),
        ({"query": np.ones((B, T, N, H), jnp.bfloat16)}, "one type"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    good = dict(zip(("query", "key", "value"), inputs(), strict=True), sigma=1.0, rng=KEY)
    with pytest.raises(UajaxError, match=message):
        dot_product_attention(**good | change)
