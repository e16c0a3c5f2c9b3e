"""What an accelerator needs of inference, as far as a CPU can check it."""

import threading

import jax
import jax.export
import numpy as np
import pytest

from tests.helpers import curves, random_scene
from unimtd_jax.inference import network
from unimtd_jax.inference.sampler import Sampler


@pytest.mark.parametrize("windows, size", [(1, 1), (30, 16), (200, 256), (50_000, 1024)])
def test_an_accelerator_gets_large_batches(general, monkeypatch, windows, size):
    assert general.sampler.batch_size(windows) <= 16
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert general.sampler.batch_size(windows) == size and general.sampler.streams == 1


def test_batches_are_sent_before_earlier_ones_are_waited_for(general, monkeypatch):
    sent, waited = threading.Semaphore(0), []
    send, keep = Sampler.__call__, network.Network._keep

    def keep_once_four_are_sent(*given):
        if not waited:
            waited.extend(sent.acquire(timeout=60) for _ in range(4))
        keep(*given)

    monkeypatch.setattr(Sampler, "streams", 1)
    monkeypatch.setattr(jax, "block_until_ready", lambda _: pytest.fail("The sender waited."))
    monkeypatch.setattr(Sampler, "__call__", lambda *given: sent.release() or send(*given))
    monkeypatch.setattr(network.Network, "_keep", keep_once_four_are_sent)
    xy = curves(2, 6000)
    xy[20::30] = np.nan
    general.complete(xy)
    assert waited == [True] * 4


def test_the_lowered_sampler_never_calls_back_to_the_host(general):
    sampler = general.sampler
    program = jax.export.export(sampler.program, platforms=("cuda", "tpu"))(
        sampler.variables, random_scene(), np.zeros(2, np.uint32), None, 20
    )
    text = program.mlir_module()
    assert "dot_general" in text
    assert not any(word in text for word in ("callback", "infeed", "outfeed", "stablehlo.send"))
