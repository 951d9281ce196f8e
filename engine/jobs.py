"""Long work as generators. Each yield is a chance to report progress, interleave or cancel."""

import contextlib
import os
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

_MOST_THREADS = 6  # each may hold a whole photo


@dataclass(frozen=True, slots=True)
class Progress:
    task: str
    share: float  # of the whole job that is done


type Job[Result] = Generator[Progress, None, Result]
# Work that is too brief to report on, but still too long to hold up a picture.
type Slices[Result] = Generator[None, None, Result]


def finish[Slice, Result](
    job: Generator[Slice, None, Result], report: Callable[[Slice], None] = lambda _: None
) -> Result:
    """Run a job, or slices, to the end."""
    try:
        while True:
            report(next(job))
    except StopIteration as end:
        result: Result = end.value
        return result
    finally:
        job.close()


def stage[Result](job: Job[Result], task: str, start: float, end: float) -> Job[Result]:
    """A job as the part from `start` to `end` of a larger one."""
    return _mapped(job, lambda progress: Progress(task, start + (end - start) * progress.share))


def reporting[Result](slices: Slices[Result], progress: Progress) -> Job[Result]:
    """Slices as part of a job, which stands at `progress` throughout."""
    return _mapped(slices, lambda _: progress)


def timed(slices: Slices[None]) -> Slices[float]:
    """The same slices, returning the seconds spent in them and not between them."""
    seconds, started = 0.0, time.perf_counter()
    for _ in slices:
        seconds += time.perf_counter() - started
        yield
        started = time.perf_counter()
    return seconds + time.perf_counter() - started


def aside[Result](work: Callable[[], Result]) -> Slices[Result]:
    """Do blocking work, such as writing a file, on another thread, and wait for it in slices."""
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while wait([future], timeout=0.005).not_done:
            yield
        return future.result()


def in_threads[Item, Result](
    task: str, work: Callable[[Item], Result], items: Sequence[Item]
) -> Job[list[Result]]:
    """`work` on each item, in order. It should release the GIL, as decoders do."""
    results = []
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        for result in pool.map(work, items):
            results.append(result)
            yield Progress(task, len(results) / len(items))
    finally:
        pool.shutdown(cancel_futures=True)
    return results


def until(job: Job[None], stop: Callable[[], bool]) -> Job[None]:
    """The same job, but it ends between slices as soon as `stop()` holds."""
    for progress in job:
        yield progress
        if stop():
            job.close()


def _mapped[Slice, Result](
    job: Generator[Slice, None, Result], change: Callable[[Slice], Progress]
) -> Job[Result]:
    with contextlib.closing(job):
        try:
            while True:
                yield change(next(job))
        except StopIteration as stop:
            result: Result = stop.value
            return result
