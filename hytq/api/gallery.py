"""TensorBoard's pictures: a film of the greedy policy, and the losses by step.

A process of their own makes them, since a renderer may be slow, need a screen, or crash. It then costs only the film.
"""

import time
from collections.abc import Callable
from concurrent import futures
from typing import Any

import gymnasium

from hytq.config.plan import HytqPlan
from hytq.launch.job import Listener
from hytq.processes import try_in_worker
from hytq.runs.folder import RunFolder

FILMS = 4  # in a run, at most
PAUSE = 30.0  # seconds between two, at least
PATIENCE = 60.0  # seconds for one, at most


class Gallery:
    """Listens to a run's events, and passes them on."""

    def __init__(self, folder: RunFolder, factory: Callable[..., gymnasium.Env] | None, listen: Listener) -> None:
        self._folder = folder
        self._factory = factory
        self._listen = listen
        plan = folder.read_run().plan
        self._wanted = isinstance(plan, HytqPlan) and plan.monitor > 0
        self._done = 0.0  # the share of the run at the last film
        self._drawn = time.monotonic()
        self._pool = futures.ThreadPoolExecutor(1)
        self._last: futures.Future[None] | None = None  # the pictures of the final policy

    def __call__(self, event: dict[str, Any]) -> None:
        self._listen(event)
        if self._wanted and event["kind"] == "handed over":  # so that the film is made during the closing episodes
            self._last = self._pool.submit(self._draw)
        due = event["kind"] == "progress" and event["time/share_done"] - self._done >= 1 / FILMS
        if self._wanted and due and time.monotonic() - self._drawn > PAUSE:
            self._done = event["time/share_done"]
            self._drawn = time.monotonic()
            self._pool.submit(self._draw)

    def finish(self) -> None:
        if self._wanted:
            (self._last or self._pool.submit(self._draw)).result()

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def _draw(self) -> None:
        def draw() -> None:
            from hytq.reports import pictures

            pictures.write(self._folder, self._factory)

        try_in_worker(draw, PATIENCE)
