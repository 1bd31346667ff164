"""Keeps a run's replay buffer in step with Reverb's tables, and both within --memory."""

from hytq.config.machine import COPIES_OF_A_ROW, PARTS
from hytq.config.ranges import Ranges
from hytq.learner.buffer import ReplayBuffer
from hytq.notes import warning
from hytq.policies.memory import Window
from hytq.replay.dispatcher import Dispatcher
from hytq.training.session import Session
from hytq.transitions import Transitions


def restore_buffer(session: Session, dispatcher: Dispatcher) -> ReplayBuffer:
    """Fills the offline and the online tables from the run folder, and a buffer from the tables."""
    run = session.run
    plan = run.hytq
    folder = session.folder
    family = Ranges(plan.uncertain) if plan.uncertain else None
    dispatcher.fill_offline(folder.read_offline())
    buffer = ReplayBuffer(dispatcher.read_offline(), Window(run.spaces, plan.history), family, run.margins)
    for rows in folder.read_batches(folder.batch_paths(session.checkpoint.iteration), _room(session) / PARTS):
        keep(buffer, dispatcher.fill_online(rows), session, dispatcher)
    return buffer


def keep(buffer: ReplayBuffer, rows: Transitions, session: Session, dispatcher: Dispatcher) -> None:
    """Appends online rows. Once the memory is full, the oldest leave the buffer and the online tables are emptied."""
    if buffer.append(rows, _room(session) / rows.row_bytes):
        dispatcher.forget_online()
        text = (
            f"the online data has filled --memory {session.run.hytq.memory:g} (GB), so fits now "
            "leave out the oldest iterations' rows, which stay in the run folder"
        )
        session.say_once("memory", warning(text))


def _room(session: Session) -> float:
    """Returns how many bytes the buffer's online rows may take."""
    return min(session.run.hytq.memory * 1e9 / COPIES_OF_A_ROW, 2**62)
