"""Many devices and many hosts, each in processes of their own."""

import json
import re
import shutil
import socket

import jax
import numpy as np
import pandas as pd
import pytest

from tests.helpers import (
    MICRO,
    as_flags,
    assert_same_weights,
    finish,
    launch,
    micro,
    random_scene,
    random_weights,
)
from unimtd_jax import mesh as meshes
from unimtd_jax.data import simulate
from unimtd_jax.inference.sampler import Sampler
from unimtd_jax.training.completion import CompletionTask
from unimtd_jax.training.step import Stepper

pytestmark = pytest.mark.slow

# The batch divides by no device count, and the corpus takes two turns on the device. It is compiled
# five times, so it has one block and no twin. The test of exchanges shards the whole model.
UNEVEN = MICRO | {
    "batch_size": 11,
    "accumulate": 2,
    "steps": 4,
    "scenes.device_megabytes": 0.1,
    "model.remat": True,
    "model.blocks": 1,
    "loss.alignment": 0,
    "scenes.masks": "1,0,0,0,1,0,0",
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("scale")
    simulate.sport(20, 60).save(path / "corpus.npz")
    finish(train(path, "one", "--stop_at=2"))
    shutil.copytree(path / "one", path / "halfway")
    finish(train(path, "one"))
    finish(evaluate(path, "one.json"))
    return path


def train(folder, workdir, *more, devices=1):
    flags = ("--data=corpus.npz", f"--workdir={workdir}", "--preset=tiny", *as_flags(UNEVEN), *more)
    return launch("-m", "unimtd_jax", "train", *flags, devices=devices, cwd=folder)


def evaluate(folder, out, *more, devices=1):
    flags = ("--data=corpus.npz", "--checkpoint=one", "--samples=6", f"--out={out}", *more)
    return launch("-m", "unimtd_jax", "evaluate", *flags, devices=devices, cwd=folder)


def assert_same_log(folder, workdir):
    ours, reference = (
        pd.read_json(folder / each / "log.jsonl", lines=True).drop(columns="scenes_per_second")
        for each in (workdir, "one")
    )
    pd.testing.assert_frame_equal(ours, reference, rtol=2e-3, atol=1e-5)


def assert_same_scores(folder, name):
    ours, reference = (
        pd.DataFrame(json.loads((folder / each).read_text())) for each in (name, "one.json")
    )
    pd.testing.assert_frame_equal(ours, reference, rtol=1e-4)


def test_eight_devices_match_one_and_checkpoints_pass_both_ways(folder):
    split = ("--mesh.expert=2", "--mesh.params=2")
    finish(train(folder, "there", "--stop_at=2", *split, devices=8))
    finish(train(folder, "there"))
    shutil.copytree(folder / "halfway", folder / "back")
    finish(train(folder, "back", *split, devices=8))
    for workdir in ("there", "back"):
        assert_same_log(folder, workdir)
        assert_same_weights(folder / workdir, folder / "one", tolerance=3e-3)
    finish(evaluate(folder, "eight.json", *split, devices=8))
    assert_same_scores(folder, "eight.json")


def test_two_processes_match_one(folder):
    def in_two_processes(start, name):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        processes = [
            start(
                folder, name, f"--coordinator={address}", "--processes=2", f"--process_id={index}"
            )
            for index in range(2)
        ]
        try:
            return [finish(process) for process in processes]
        finally:
            for process in processes:
                process.kill()

    in_two_processes(train, "two")
    assert_same_log(folder, "two")
    assert [path.name for path in (folder / "two/checkpoints").iterdir()] == ["4"]
    assert len(list((folder / "two/tensorboard").iterdir())) == 1
    outputs = in_two_processes(evaluate, "two.json")
    assert ["22 validation scenes" in output for output in outputs] == [True, False]
    assert_same_scores(folder, "two.json")


def stepper_and_inputs(config):
    task = CompletionTask(config, {"": [simulate.sport(10, 60)]})
    stepper = Stepper(task, meshes.make_mesh(config.mesh))
    return task, stepper, (stepper.abstract_state, task.parts[0], np.int32(1))


def print_exchanges():
    _, stepper, inputs = stepper_and_inputs(micro(batch_size=32, loss__twin_every=2))
    text = stepper.advance.lower(*inputs).compile().as_text()
    found = re.findall(
        r"= (.*?) (all-[a-z-]+?|collective-permute|reduce-scatter)(?:-start)?\(",
        text,
    )
    sizes = [
        int(np.prod(json.loads(shape)))
        for shapes, _ in found
        for shape in re.findall(r"\[[\d,]*\]", shapes)
    ]
    weights = [leaf.size for leaf in jax.tree.leaves(stepper.abstract_state.params)]
    print(
        json.dumps(
            {"kinds": sorted({kind for _, kind in found}), "sizes": sizes, "weights": weights}
        )
    )


def test_a_data_parallel_step_exchanges_only_gradients_and_metrics(request):
    code = "from tests.training.test_scale import print_exchanges; print_exchanges()"
    found = json.loads(finish(launch("-c", code, devices=8, cwd=request.config.rootpath)))
    assert found["kinds"] == ["all-reduce"]
    assert {size for size in found["sizes"] if size > 4} <= set(found["weights"])
    assert 0.9 < sum(found["sizes"]) / sum(found["weights"]) < 1.2


def test_the_train_step_and_the_sampler_lower_for_accelerators():
    task, stepper, inputs = stepper_and_inputs(micro(precision="bfloat16"))
    platforms, scene = ("tpu", "cuda"), random_scene()
    step = jax.export.export(stepper.advance, platforms=platforms)(*inputs)
    assert step.platforms == platforms and "bf16" in step.mlir_module()
    sampler = Sampler(
        task.model,
        random_weights(task.model, scene, jax.random.key(0), 1),
        meshes.make_mesh(micro().mesh),
    )
    sample = jax.export.export(sampler.program, platforms=platforms)(
        sampler.variables, scene, np.zeros(2, np.uint32), None, 20
    )
    assert sample.platforms == platforms and (2, 20, 50, 7, 2) in [
        each.shape for each in sample.out_avals
    ]
