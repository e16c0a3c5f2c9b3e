"""More cores change no answer."""

import jax
import numpy as np
import pandas as pd
import pytest

import unimtd_jax
from tests.helpers import curves
from unimtd_jax import mesh, threads
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.io import saving


def test_answers_come_in_order_from_only_a_few_items_ahead():
    taken = []
    items = (taken.append(item) or item for item in range(50))
    for index, square in enumerate(threads.in_order(lambda item: item**2, items, 3)):
        assert square == index**2 and len(taken) <= index + 6
    assert index == 49


def test_an_error_in_a_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.each(lambda item: 1 / item, range(-20, 20))


def gappy(agents, frames):
    xy = curves(agents, frames)
    xy[(np.arange(frames)[:, None] + 7 * np.arange(agents)) % 40 > 30] = np.nan
    return xy


def test_the_filter_gives_the_same_bits_on_any_number_of_cores(online, monkeypatch):
    xy, found = gappy(30, 300), []
    present = np.arange(300)[:, None] < np.linspace(20, 300, 30)
    for count in (1, 3):
        monkeypatch.setattr(threads, "THREADS", count)
        found.append(online.filter(xy, present).xy)
    np.testing.assert_array_equal(*found)


def test_completing_compiles_one_program_and_gives_the_same_bits(monkeypatch):
    model, found = unimtd_jax.load(), []
    for count in (1, 3):
        monkeypatch.setattr(Sampler, "streams", count)
        found.append(model.complete(gappy(4, 900)).xy)
    np.testing.assert_array_equal(*found)
    assert len(model.sampler._on_one_device._programs) == 1


def test_text_written_in_many_batches_keeps_its_order(unimtd, monkeypatch):
    monkeypatch.setattr(saving, "_BATCH_ROWS", 7)
    frame = np.arange(100)
    pd.DataFrame({"frame": frame, "x": frame, "y": 0, "note": [f"a,{n}" for n in frame]}).to_csv(
        "in.csv", index=False
    )
    unimtd("complete", "in.csv", "--out=out.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv").iloc[:, :4], pd.read_csv("in.csv"))


@pytest.mark.parametrize(
    "cores, batch_size, devices", [(2, 32, 2), (2, 8, 1), (3, 32, 2), (64, 32, 4), (4, 33, 3)]
)
def test_training_shares_a_batch_evenly_over_cores(monkeypatch, cores, batch_size, devices):
    settings = {}
    monkeypatch.setattr(threads, "CORES", cores)
    monkeypatch.setattr(jax.config, "update", settings.__setitem__)
    mesh.share_out_cores(batch_size)
    assert settings == {"jax_num_cpu_devices": devices}
