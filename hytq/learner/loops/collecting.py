"""The learner's orders for episodes: which iterate collects each batch, and with which seeds."""

import numpy as np

from hytq.config.settings import Collecting
from hytq.learner.loops.drawing import Nominal
from hytq.replay.dispatcher import Dispatcher, Order, Result
from hytq.replay.messages import Ticket
from hytq.runs.folder import RunFolder


class Collector:
    """Batch k is collected by π_k. With `overlap` it is by π_{k−1} from k = 2 on, while π_k is still being fitted."""

    def __init__(self, dispatcher: Dispatcher, folder: RunFolder, settings: Collecting, drawing: Nominal) -> None:
        self._dispatcher, self._folder, self._settings, self._drawing = dispatcher, folder, settings, drawing
        self._ahead: Order | None = None

    def batch(self, k: int) -> Result:
        order, self._ahead = self._ahead or self._training(k), None
        return self._dispatcher.gather(order)

    def order_ahead(self, k: int) -> None:
        """Sets the actors to batch k, if its iterate is there before π_k is."""
        if self._iterate(k) < k:
            self._ahead = self._training(k)

    def validation(self, iterate: int, episodes: int) -> Result:
        """Every iterate is validated on the same seeds."""
        return self._dispatcher.gather(self._issue(iterate, 0, episodes, validation=True))

    def _iterate(self, k: int) -> int:
        return k - 1 if self._settings.overlap and k > 1 else k

    def _training(self, k: int) -> Order:
        return self._issue(self._iterate(k), k, self._settings.episodes, validation=False)

    def _issue(self, iterate: int, k: int, episodes: int, validation: bool) -> Order:
        size, tickets, points = self._settings.ticket_episodes, [], self._drawing.points(k, episodes, validation)
        for number, first in enumerate(range(0, episodes, size)):
            entropy = np.random.SeedSequence([self._settings.seed, k, 4 if validation else 3, number])
            seed, own = int(entropy.generate_state(1, np.uint64)[0]), points[first : first + size]
            tickets.append(Ticket(iterate, validation, number, seed, len(own), tuple(own.ravel().tolist())))
        return self._dispatcher.issue(tickets, self._folder.read_policy(iterate))
