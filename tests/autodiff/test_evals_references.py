"""The references against plain definitions, finite differences and values worked by hand."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.transform import Rotation

from diffbench.evals.autodiff import (
    ba,
    det,
    gmm,
    ht,
    kmeans,
    llsq,
    lse,
    lstm,
    ode,
    particle,
    saddle,
)
from diffbench.evals.autodiff.validation import judge


def differences(function, argument, *keys, step=1e-6):
    """Central differences by each entry of some fields, along a new last axis."""
    slopes = []
    for key in keys:
        for move in np.eye(np.size(argument[key])) * step:
            move = move.reshape(np.shape(argument[key]))
            up, down = (function(argument | {key: argument[key] + m}) for m in (move, -move))
            slopes.append((up - down) / (2 * step))
    return np.stack(slopes, axis=-1)


def check(module, definition, argument, *keys):
    value, derivative = module.reference(argument)
    assert_allclose(value.values, definition(argument), rtol=1e-11, atol=1e-14)
    fields = [derivative[key] for key in keys] if isinstance(derivative, dict) else [derivative]
    flat = np.concatenate([field.values.ravel() for field in fields])
    slopes = differences(definition, argument, *keys).ravel()
    assert_allclose(flat, slopes, atol=1e-7 * np.abs(flat).max())


def test_lse():
    check(lse, lambda a: np.logaddexp.reduce(a["x"]), lse.generate(1, 7, 720, 725), "x")


@pytest.mark.parametrize("ell", [1, 4])
def test_det(ell):
    def leibniz(a):
        total, matrix = 0, a["A"].reshape(ell, ell)
        for order in itertools.permutations(range(ell)):
            swaps = sum(i > j for i, j in itertools.combinations(order, 2))
            total += (-1) ** swaps * matrix[range(ell), order].prod()
        return total

    check(det, leibniz, det.generate(1, ell), "A")


@pytest.mark.parametrize(("n", "m"), [(2, 1), (16, 9), (99, 8)])
def test_llsq(n, m):
    def error(a):
        t = (2 * np.arange(n) - (n - 1)) / (n - 1)
        return np.square(np.sign(t) - np.polyval(a["x"][::-1], t)).sum() / 2

    check(llsq, error, llsq.generate(1, n, m), "x")


@pytest.mark.parametrize(("d", "k"), [(1, 1), (4, 3)])
def test_gmm_is_the_posterior_of_scipys_distributions(d, k):
    def posterior(a):
        prior, likelihood = 0, 0
        wishart = stats.wishart(d + a["m"] + 1, np.eye(d) / a["gamma"] ** 2)
        for j, share in enumerate(special.softmax(a["alpha"])):
            factor, below = np.diag(np.exp(a["q"][j])), iter(a["l"][j])
            for column, row in itertools.combinations(range(d), 2):
                factor[row, column] = next(below)
            precision = factor.T @ factor
            normal = stats.multivariate_normal(a["mu"][j], np.linalg.inv(precision))
            prior, likelihood = (
                prior + wishart.logpdf(precision),
                likelihood + share * normal.pdf(a["x"]),
            )
        return prior + np.log(likelihood).sum()

    check(gmm, posterior, gmm.generate(4, d, k, 9, m=3, gamma=0.6), "alpha", "mu", "q", "l")


@pytest.mark.parametrize(("layers", "characters"), [(1, 2), (3, 2), (3, 7)])
def test_lstm(layers, characters):
    def loss(a):
        state, total = a["state"].copy(), 0
        scale_in, scale_out, bias_out = a["extra_params"]
        for row, following in itertools.pairwise(a["sequence"]):
            x = row * scale_in
            for j in range(0, 2 * layers, 2):
                weight, bias = a["main_params"][j : j + 2].reshape(2, 4, -1)
                sums = weight * [x, state[j], x, state[j]] + bias
                forget, admit, show, _ = special.expit(sums)
                state[j + 1] = state[j + 1] * forget + admit * np.tanh(sums[3])
                x = state[j] = show * np.tanh(state[j + 1])
            y = x * scale_out + bias_out
            total -= following @ (y - np.log(2 + np.exp(y).sum()))
        return total / ((characters - 1) * 14)

    check(lstm, loss, lstm.generate(1, layers, characters), "main_params", "extra_params")


@pytest.mark.parametrize(("n", "s"), [(1, 1), (5, 1), (10, 3), (6, 37), (400, 100)])
def test_ode_is_runge_kutta(n, s):
    def solve(a):
        def slope(y):
            return a["x"] * np.append(1, y[:-1])

        y, h = np.zeros(n), 2 / s
        for _ in range(s):
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + h * k3))
        return y

    argument = ode.generate(1, n, s)
    y, gradient = ode.reference(argument)
    assert_allclose(y.values, solve(argument), rtol=1e-11, atol=1e-300)
    if n <= 10:
        assert_allclose(gradient.values, differences(solve, argument, "x")[-1], rtol=1e-7)


def test_ode_lets_a_tiny_gradient_underflow():
    gradient = ode.reference(ode.generate(1, 60, 100))[1]
    assert gradient.values.all() and judge(np.zeros(60), gradient)[0] == "ok"


def test_kmeans_by_hand():
    points, centroids = np.array([[0, 0], [2, 0], [9, 9.0]]), np.array([[0, 1], [8, 9.0]])
    cost, direction = kmeans.reference({"points": points, "centroids": centroids})
    assert_allclose(cost.values, 1 + 5 + 1)
    assert_allclose(direction.values, [[-1, 1], [-1, 0]])


def test_a_moved_centroid_keeps_its_point():
    argument = kmeans.generate(1, 500, 500, 1, moved=True)
    moves = argument["centroids"] - argument["points"]
    assert moves.all()
    assert_allclose(kmeans.reference(argument)[1].values, moves)


@pytest.mark.parametrize("rotated", [True, False])
def test_ba(rotated):
    def reprojection(a):
        x, y, z = Rotation.from_rotvec(a["cam"][:3]).apply(a["x"] - a["cam"][3:6])
        focal, u, v, k1, k2 = a["cam"][6:]
        r2 = (x * x + y * y) / (z * z)
        pixel = np.array([x, y]) / z * (1 + k1 * r2 + k2 * r2 * r2) * focal + [u, v]
        return a["w"] * (pixel - a["feat"])

    argument = ba.generate(1, 3, 7, 40, rotated)
    objective, jacobian = ba.reference(argument)
    assert_allclose(objective["reproj_error"]["elements"].values, reprojection(argument))
    assert_allclose(objective["w_err"]["element"].values, 1 - argument["w"] ** 2)
    slopes = differences(reprojection, argument, "cam", "x", "w")
    assert_allclose(jacobian["vals"].values, [*slopes.flat, -2 * argument["w"]], atol=1e-5)
    columns = [*range(11), 33, 34, 35, 54]
    assert list(jacobian["cols"].values) == [*columns, *columns, 93]
    assert list(jacobian["rows"].values[[0, 1, 29, 30]]) == [0, 15, 435, 1240]


@pytest.mark.parametrize(("simple", "mirrored"), [(True, False), (False, True)])
def test_ht(simple, mirrored):
    def residuals(a):
        theta, data, model = a["theta"], a["data"], a["data"]["model"]
        angles, absolutes, vertices = np.zeros((22, 3)), [], 0
        for finger, (bend, spread, middle, tip) in enumerate(theta[6:].reshape(5, 4)):
            angles[2 + 4 * finger : 5 + 4 * finger] = [bend, 0, spread], [middle, 0, 0], [tip, 0, 0]
        for bone, parent in enumerate(model["parents"]):
            turn = np.eye(4)
            turn[:3, :3] = Rotation.from_euler("xyz", angles[bone]).as_matrix()
            above = absolutes[parent] if parent >= 0 else np.eye(4)
            absolutes.append(above @ model["base_relatives"][bone] @ turn)
            moved = (
                absolutes[bone] @ model["inverse_base_absolutes"][bone] @ model["base_positions"].T
            )
            vertices += (moved[:3] * model["weights"][:, bone]).T
        vertices[:, 0] *= -1 if mirrored else 1
        vertices = Rotation.from_rotvec(theta[:3]).apply(vertices) + theta[3:6]
        if simple:
            return (data["points"] - vertices[data["correspondences"]]).ravel()
        u, v = (a["us"] + a["shift"]).T[:, :, None]
        p, q, r = vertices[model["triangles"][data["correspondences"]].T]
        return (data["points"] - (u * p + v * q + (1 - u - v) * r)).ravel()

    # Shifting every point's `us` at once gives each row its own two columns.
    argument = ht.generate(1, 544, 100, simple, mirrored) | {"shift": np.zeros(2)}
    check(ht, residuals, argument, *(["theta"] if simple else ["shift", "theta"]))
    assert np.abs(ht.reference(argument)[1].values).max(0).min() > 1e-3


def test_the_descents_end_at_gradbenchs_constants():
    assert_allclose(particle.reference({"w": 0.0})[0].values, 0.2071918746486116, rtol=1e-12)
    ends = saddle.reference({"start": np.ones(2)})[0].values
    assert_allclose(ends, [8.246324826140356e-06] * 4, rtol=1e-12)


@pytest.mark.parametrize("kind", [particle.Particle, saddle.Saddle])
@pytest.mark.parametrize("quick", [True, False])
def test_no_descent_hangs_on_a_rounding(kind, quick):
    for arguments in kind({"quick": quick}).workloads.values():
        expected = kind.reference(kind.generate(**arguments))[0]
        for nudge in (-1e-7, 1e-7):
            nudged = kind.generate(**{key: value + nudge for key, value in arguments.items()})
            assert judge(kind.reference(nudged)[0].values, expected) == ("ok", "")
