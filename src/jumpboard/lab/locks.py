"""Sharing out files that are yet to be made among processes, so that none is made twice."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def claimed(paths: Iterable[Path], is_done: Callable[[Path], bool]) -> Iterator[Path | None]:
    """Lock the first path that is neither done nor locked by another process, if there is one.

    The system frees the locks of a killed process, so its work is simply there to claim again.
    """
    for path in paths:
        if is_done(path):
            continue
        lock = FileLock(path.parent / ".locks" / path.stem, timeout=0)
        try:
            Path(lock.lock_file).parent.mkdir(parents=True, exist_ok=True)
            held = lock.acquire()
        except Timeout:
            continue
        except OSError as error:
            raise ValueError(
                f"Cannot write to {path.parent}: {error.strerror}. Choose another folder: with --results "
                "for records, with JUMPBOARD_CACHE for checkpoints."
            ) from error
        with held:
            if not is_done(path):  # another process may have finished it a moment ago
                yield path
                return
    yield None
