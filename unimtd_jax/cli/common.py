"""Flags and checks that several commands share."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from unimtd_jax import io
from unimtd_jax.errors import InputError
from unimtd_jax.io.options import ROW_OPTIONS, ReadOptions

if TYPE_CHECKING:
    from unimtd_jax.io.recording import Recording

_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    tuple: flags.DEFINE_list,
}


def define(values: flags.FlagValues, name: str, kind: type, doc: str, default: Any = None) -> None:
    _DEFINERS[kind](name, default, doc, flag_values=values)


def required(values: flags.FlagValues, name: str) -> Any:
    if not values[name].value:
        raise InputError(f"--{name} is needed: {values[name].help}")
    return values[name].value


def numbers(name: str, items: Sequence[str]) -> tuple[float, ...]:
    try:
        return tuple(map(float, items))
    except ValueError as error:
        raise InputError(
            f"--{name} takes numbers between commas, not {','.join(items)}."
        ) from error


def expect_inputs(inputs: Sequence[str], count: int) -> None:
    if len(inputs) > count:
        raise InputError(f"Unexpected argument '{inputs[count]}'. Flags are written --name=value.")


def check_outputs(inputs: Sequence[str | Path], *outputs: str | Path | None) -> None:
    """Refuses, before any work, to write over an input or a folder."""
    paths = [Path(output) for output in outputs if output]
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError(f"Two outputs are both {paths[0]}.")
    for path in paths:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Name a file to write.")
        if path.exists() and any(Path(each).exists() and path.samefile(each) for each in inputs):
            raise InputError(
                f"{path} is the input, which is never written over. Name another file."
            )


def _reading_fields(row_options: Sequence[str]) -> list[dataclasses.Field]:
    left_out = set(ROW_OPTIONS) - set(row_options)
    return [field for field in dataclasses.fields(ReadOptions) if field.name not in left_out]


def define_reading(values: flags.FlagValues, *row_options: str) -> None:
    """`row_options` are those of `ROW_OPTIONS` that the command has, here and when it reads."""
    for field in _reading_fields(row_options):
        define(values, field.name, field.metadata["kind"], field.metadata["doc"])


def read_options(values: flags.FlagValues, *row_options: str) -> ReadOptions:
    given: dict[str, Any] = {
        field.name: values[field.name].value for field in _reading_fields(row_options)
    }
    if given["missing"] is not None:
        given["missing"] = numbers("missing", given["missing"])
    return ReadOptions(**given)


def read_recording(
    values: flags.FlagValues, inputs: Sequence[str], *row_options: str
) -> "Recording":
    if not inputs:
        raise InputError("Name the file to read, after the command.")
    return io.read([Path(each) for each in inputs], read_options(values, *row_options))


def define_hosts(values: flags.FlagValues) -> None:
    define(values, "distributed", bool, "Join the other hosts of a TPU pod or a Slurm job.")
    define(values, "coordinator", str, "HOST:PORT of process 0, to join hosts by hand.")
    define(values, "processes", int, "With --coordinator: how many processes there are.")
    define(values, "process_id", int, "With --coordinator: which one this is, from 0.")


def join_hosts(values: flags.FlagValues) -> None:
    import jax

    if values.coordinator:
        if values.processes is None or values.process_id is None:
            raise InputError("--coordinator needs --processes and --process_id.")
        jax.distributed.initialize(
            values.coordinator,
            values.processes,
            values.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=values.coordinator,
        )
    elif values.distributed:
        jax.distributed.initialize()
