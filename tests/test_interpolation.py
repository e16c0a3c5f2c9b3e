import numpy as np
import pytest
from scipy.interpolate import CubicSpline, PchipInterpolator, make_interp_spline

from unimtd_jax import interpolation
from unimtd_jax.tracks import Tracks

REFERENCES = {
    "linear": lambda time, values: make_interp_spline(time, values, k=1),
    "spline": lambda time, values: CubicSpline(time, values, bc_type="natural"),
    "pchip": PchipInterpolator,
}


@pytest.mark.parametrize("coordinates", [2, 3])
@pytest.mark.parametrize("name", REFERENCES)
def test_each_track_matches_scipy_at_its_own_uneven_times(name, coordinates):
    rng, counts = np.random.default_rng(0), [9, 0, 1, 2, 3, 30, 2, 2, 4, 17]
    xy = rng.normal(size=(1, 30, len(counts), coordinates))
    for agent, count in enumerate(counts):
        xy[0, rng.permutation(30)[count:], agent] = np.nan
    times = np.cumsum(rng.exponential(1, (len(counts), 30)), axis=1)
    tracks = Tracks.from_grid(xy).replace(time=times.ravel())
    filled = getattr(interpolation, name)(tracks).reshape(len(counts), 30, coordinates)
    for time, given, found in zip(times, xy[0].swapaxes(0, 1), filled, strict=True):
        known = ~np.isnan(given[:, 0])
        if known.sum() > 1:
            reference = REFERENCES[name](time[known], given[known])
            expected = reference(time.clip(*time[known][[0, -1]]))
        else:
            expected = np.broadcast_to(given[known.argmax()], given.shape)
        np.testing.assert_allclose(found, expected, atol=1e-8)
        np.testing.assert_array_equal(found[known], given[known])


@pytest.mark.parametrize("name", REFERENCES)
def test_a_flat_track_gains_no_z_beside_one_that_has_it(name):
    xy = np.arange(6.0)[None, :, None, None] * np.ones((2, 3))
    xy[:, :, 1, 2] = xy[:, 3] = np.nan
    filled = getattr(interpolation, name)(Tracks.from_grid(xy))
    np.testing.assert_allclose(filled[[3, 9]], [[3, 3, 3], [3, 3, np.nan]])
