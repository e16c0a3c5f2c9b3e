"""A training folder: its lock, the run that it belongs to, its logs and its best model."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import tensorboardX

from unimtd_jax import files, weights
from unimtd_jax.config import Config, flatten, override
from unimtd_jax.errors import InputError
from unimtd_jax.training.task import Task

FORMAT_VERSION = 2
# A rerun may change these: to train for longer, or on other hardware.
_FREE_FIELDS = ("steps", "log_every", "save_every", "model.remat", "mesh.")


class Workdir:
    """Only the first process of a run writes."""

    def __init__(self, path: Path) -> None:
        self.path, self._writes = files.local_path(path), jax.process_index() == 0
        self._board: tensorboardX.SummaryWriter | None = None

    @contextlib.contextmanager
    def claim(self, task: Task) -> Iterator[None]:
        """Locks the folder, and checks that it is empty or holds this very run."""
        run = json.loads(files.to_json(flatten(task.card.config) | {"data": task.fingerprint}))
        self._check_same_run(run, task)
        if not self._writes:
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(f"Another run is training in {self.path}.") from error
        try:
            self._check_same_run(run, task)
            for left_by_a_kill in self.path.glob(".partial-*"):
                left_by_a_kill.unlink()
            first = 1 if self.config_from_version_1() else FORMAT_VERSION
            versions = {"format_version": FORMAT_VERSION, "first_version": first}
            with files.atomic(self.path / "run.json") as scratch:
                scratch.write_text(files.to_json(run | versions, indent=1))
            yield
        finally:
            if self._board:
                self._board.close()
            lock.release()

    def config_from_version_1(self) -> Config | None:
        """That of a run which began in version 1, when `general` and `online` were other models."""
        record = self._record()
        if not record or record.get("first_version", record.get("format_version", 1)) > 1:
            return None
        return override(
            Config(),
            {name: record[name] for name in flatten(Config()) if record.get(name) is not None},
        )

    def _record(self) -> dict[str, Any] | None:
        path = self.path / "run.json"
        if not path.exists():
            return None
        try:
            record = dict(json.loads(path.read_text(), parse_constant=lambda _: None))
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is broken: {error}.") from error
        files.check_format_version(path, record.get("format_version", 1), FORMAT_VERSION)
        return record

    def _check_same_run(self, run: dict[str, Any], task: Task) -> None:
        earlier = self._record()
        if earlier is None:
            taken = [
                name
                for name in (weights.MODEL_FILE, "log.jsonl", "checkpoints")
                if (self.path / name).exists()
            ]
            if taken and self._writes:
                raise InputError(
                    f"{self.path} holds {taken[0]} but no run.json. Use another --workdir."
                )
            return
        if earlier.get("format_version", 1) == 1:
            earlier = self._from_version_1(earlier, task)
        changed = [
            f"{name} was {earlier[name]}, and is now {value}"
            for name, value in run.items()
            if earlier.get(name, value) != value and not name.startswith(_FREE_FIELDS)
        ]
        if changed:
            raise InputError(
                f"{self.path} holds a run with another config: {'; '.join(changed[:3])}. "
                "Use another --workdir."
            )

    def _from_version_1(self, record: dict[str, Any], task: Task) -> dict[str, Any]:
        """Version 1 cut tracking files into other clips, so only their names can be compared."""
        if not task.reads_tracking_files:
            return record
        with contextlib.suppress(InputError):  # There may be no model yet.
            if weights.load(self.path)[0].trained_on != task.card.trained_on:
                return record
        return record | {"data": task.fingerprint}

    def start_logs(self, step: int) -> None:
        """Drops what was logged after `step`, as those steps will be taken again."""
        if not self._writes:
            return
        log = self.path / "log.jsonl"
        lines = log.read_text().splitlines(keepends=True) if log.exists() and step else []
        kept = [line for line in lines if line.endswith("\n") and json.loads(line)["step"] <= step]
        with files.atomic(log) as scratch:
            scratch.write_text("".join(kept))
        self._board = tensorboardX.SummaryWriter(
            str(self.path / "tensorboard"), purge_step=step + 1
        )

    def log(self, step: int, split: str, figures: dict[str, float]) -> None:
        if self._board is None:
            return
        with (self.path / "log.jsonl").open("a") as log:
            print(files.to_json({"step": step, "split": split, **figures}), file=log)
        for name, value in figures.items():
            self._board.add_scalar(f"{split}/{name}", value, step)

    def offer(self, card: weights.Card, variables: weights.Variables, provisional: bool) -> None:
        """Exports the model if it is the best so far. A provisional one only stands in for none."""
        if not self._writes:
            return
        path, best = self.path / weights.MODEL_FILE, None
        with contextlib.suppress(InputError):  # A missing or broken export is simply replaced.
            best = weights.load(path)[0].validation.get("score", math.inf)
        if (
            best is None
            or not card.config.keep_best
            or (not provisional and card.validation["score"] <= best)
        ):
            weights.save(
                path, dataclasses.replace(card, validation={}) if provisional else card, variables
            )
