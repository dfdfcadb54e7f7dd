"""Runs the jobs of `fuzz` and `tune`: here, in local processes, or on a Dask cluster."""

import itertools
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

import tilepass as tp

Item = TypeVar("Item")
Result = TypeVar("Result")
Jobs = Annotated[int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Local processes.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Use this Dask cluster.")]
INTERRUPTED = 130


def portable_settings(options: "tp.CommonOptions") -> dict[str, Any]:
    """The arguments of `Session`, such that they mean the same in any folder."""
    settings: dict[str, Any] = options.settings() | {"instruments": {}}
    path = tp.Session(**settings).config.path
    settings["config"] = path.absolute() if path else {}
    for key in "target", "pipeline":
        if Path(settings[key] or "").suffix:
            settings[key] = str(Path(settings[key]).absolute())
    return settings


class Workers(ExitStack):
    """A pool for the length of a `with`. Leaving it abandons the jobs that are still running."""

    def __init__(self, jobs: int = 1, scheduler: str | None = None) -> None:
        super().__init__()
        self._width = jobs
        self._executor = (
            self._cluster(scheduler) if scheduler else self._processes() if jobs > 1 else None
        )

    def _processes(self) -> futures.Executor:
        import multiprocessing

        # Only the parent hears Ctrl-C, so that it can save what it has.
        pool = futures.ProcessPoolExecutor(
            self._width,
            multiprocessing.get_context("spawn"),
            signal.signal,
            (signal.SIGINT, signal.SIG_IGN),
        )
        others = set(multiprocessing.active_children())

        def stop() -> None:
            for process in set(multiprocessing.active_children()) - others:
                process.terminate()
            pool.shutdown(cancel_futures=True)

        self.callback(stop)
        return pool

    def _cluster(self, address: str) -> futures.Executor:
        try:
            import distributed
        except ImportError:
            raise tp.Error(
                "--scheduler needs Dask", hint="install tilepass with its extra 'dask'"
            ) from None
        connect: Any = distributed.Client
        try:
            client = self.enter_context(connect(address, timeout=10))
        except (OSError, ValueError) as error:
            raise tp.Error(f"cannot reach the Dask scheduler at {address}: {error}") from None
        self._width = max(sum(client.nthreads().values()), 1)
        return client.get_executor(pure=False)  # type: ignore[no-any-return]

    def map(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Each item with its result, as they finish."""
        if self._executor is None:
            yield from ((item, function(item)) for item in items)
            return
        waiting, running = iter(items), dict[futures.Future[Result], Item]()
        while True:
            for item in itertools.islice(waiting, 2 * self._width - len(running)):
                running[self._executor.submit(function, item)] = item
            if not running:
                return
            for future in futures.wait(running, return_when=futures.FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
