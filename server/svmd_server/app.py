"""The server's processes: their construction, periodic tasks, supervision and graceful shutdown. Start at `serve`."""

import asyncio
import gc
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing.process import BaseProcess

import structlog
import uvloop

from svmd_server import logs
from svmd_server.api.auth import Authenticator
from svmd_server.api.grpc import GrpcListener
from svmd_server.api.handlers import InferenceHandlers, JobHandlers, ModelHandlers, PredictionHandlers, collect_handlers
from svmd_server.api.metrics_endpoint import start_metrics_endpoint
from svmd_server.failures import to_service_error
from svmd_server.jobs import JobQueue, JobRunner
from svmd_server.limits import Limits
from svmd_server.registry import Store
from svmd_server.serving import ChangeToken, Dispatcher, ModelResolver
from svmd_server.settings import Settings, format_address, get_bind_host, is_dual_stack_wildcard
from svmd_solver.runtime import on_first_compilation
from svmd_solver.training import warm_prediction
from svmd_table.errors import Conflict, InvalidInput, SvmdError

log = structlog.get_logger()
# The delay before a restart doubles while a process keeps exiting early, as one that cannot start does.
_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 30.0
_BACKOFF_RESET_SECONDS = 60.0  # A process that ran this long had started successfully.
_KILL_TIMEOUT_SECONDS = 3.0  # After the drain, a process has this long to exit before it is killed.

_SHARED_ARRAY_DIRECTORY = "mapped"  # In the data directory. All serving processes memory-map its model arrays.
_HANDLER_THREAD_COUNT = 16  # For synchronous handlers, which mostly wait for the database.
_GIL_SWITCH_SECONDS = 0.0005  # The maximum time that a call waits for a thread that holds the GIL.
_FORCED_EXIT_SECONDS = 2.0  # After the drain, threads have this long to notice that their calls were cancelled.
# The intervals of the periodic tasks, which bound how late each detects a change.
_MODEL_REFRESH_SECONDS = 0.25
_TOKEN_RELOAD_SECONDS = 0.5
_JOB_EXPIRY_SECONDS = 0.25
_GARBAGE_COLLECTION_SECONDS = 1.0


def _start_periodic_task(
    task: Callable[[], object],
    interval_seconds: float,
    stop_event: threading.Event,
    wake_event: threading.Event | None = None,
) -> None:
    """Call `task` on a new thread every `interval_seconds`, and whenever `wake_event` is set.

    Only the first of consecutive failures is logged.
    """
    wake_event = wake_event or threading.Event()

    def run_until_stopped() -> None:
        is_failing = False
        while True:
            wake_event.wait(interval_seconds)
            wake_event.clear()
            if stop_event.is_set():
                return
            try:
                task()
                is_failing = False
            except Exception as error:
                if not is_failing:
                    cause = str(to_service_error(error))
                    log.warning("a periodic task failed, and will be retried", task=task.__name__, cause=cause)
                is_failing = True

    threading.Thread(target=run_until_stopped, name=f"svmd-{task.__name__}", daemon=True).start()


class _ProcessSupervisor:
    """Runs `serve(rank)` in a child process for each of `ranks`, and restarts any process that exits."""

    def __init__(self, serve: Callable[[int], None], ranks: range, drain_seconds: float) -> None:
        self._serve = serve
        self._drain_seconds = drain_seconds
        self._stop_event = threading.Event()
        self._start_lock = threading.Lock()  # Prevents a process from starting while `drain` sets the stop event.
        self._kill_deadline = 0.0
        self._processes: dict[int, BaseProcess] = {}
        self._threads = [threading.Thread(target=self._watch_process, args=[rank], name="svmd-watch") for rank in ranks]
        for thread in self._threads:
            thread.start()

    def _run_process(self, rank: int) -> str:
        """Start a process, wait for it to exit, and return the cause for the log."""
        process = multiprocessing.get_context("spawn").Process(target=self._serve, args=[rank])
        with self._start_lock:
            if self._stop_event.is_set():
                return "the server is shutting down"
            try:
                process.start()
            except OSError as error:
                return f"it cannot be started: {error.strerror}"
            self._processes[rank] = process
        process.join()
        return f"exit code {process.exitcode}"

    def _watch_process(self, rank: int) -> None:
        backoff_seconds = _INITIAL_BACKOFF_SECONDS
        while True:
            start_time = time.monotonic()
            cause = self._run_process(rank)
            # Ctrl-C signals the whole process group, so a child may exit before this process handles the signal.
            if self._stop_event.wait(_INITIAL_BACKOFF_SECONDS):
                return
            if time.monotonic() - start_time > _BACKOFF_RESET_SECONDS:
                backoff_seconds = _INITIAL_BACKOFF_SECONDS
            log.error("a serving process died; restarting it", process=rank, cause=cause, in_seconds=backoff_seconds)
            if self._stop_event.wait(backoff_seconds):
                return
            backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)

    def drain(self) -> None:
        """Stop restarting processes, and send each SIGTERM, so that it finishes its calls and exits."""
        with self._start_lock:
            if self._stop_event.is_set():
                return
            self._stop_event.set()
        self._kill_deadline = time.monotonic() + self._drain_seconds + _KILL_TIMEOUT_SECONDS
        for process in self._processes.values():
            process.terminate()

    def stop(self) -> None:
        """Drain the processes, kill any that miss the deadline, and wait until all have exited."""
        self.drain()
        for thread in self._threads:
            thread.join(max(0, self._kill_deadline - time.monotonic()))
        for process in self._processes.values():
            process.kill()
        for thread in self._threads:
            thread.join()


def _schedule_forced_exit() -> None:
    """Exit after a delay, even if some threads are still running. No acknowledged write is lost.

    Python joins its threads at exit, but one that is loading a model or waiting for storage cannot be interrupted.
    """
    timer = threading.Timer(_FORCED_EXIT_SECONDS, os._exit, [0])
    timer.daemon = True
    timer.start()


class _ServingProcess:
    """The components of one serving process. Closing `exit_stack` stops their threads and child processes.

    The process of rank 0 also runs the training jobs, and supervises the other serving processes.
    """

    def __init__(self, settings: Settings, rank: int, change_token: ChangeToken | None, exit_stack: ExitStack) -> None:
        self._settings = settings
        self._rank = rank
        self._exit_stack = exit_stack
        self._loop = asyncio.get_running_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(_HANDLER_THREAD_COUNT, "svmd-call"))
        self._stop_event = threading.Event()
        exit_stack.callback(self._stop_event.set)
        child_ranks = range(1, settings.processes) if rank == 0 else range(0)
        run_child = partial(_run_child_process, settings, change_token)
        self._supervisor = _ProcessSupervisor(run_child, child_ranks, settings.drain_seconds)
        exit_stack.callback(self._supervisor.stop)

        store = Store(settings)
        limits = Limits(settings)
        shared_directory = settings.data_dir / _SHARED_ARRAY_DIRECTORY if settings.processes > 1 else None
        resolver = ModelResolver(store, limits.model_cache_bytes, shared_directory, change_token)
        authenticator = Authenticator(settings, store.database)
        queue = JobQueue(store, settings)
        dispatcher = Dispatcher(resolver, limits, settings.max_waiting_predictions)
        self._job_handlers = JobHandlers(queue, store, resolver, settings)
        self._inference_handlers = InferenceHandlers(dispatcher, store.database)
        if rank == 0:
            self._start_job_runner(queue, store, resolver)
        if settings.metrics_port:
            start_metrics_endpoint(settings, resolver, rank)
        warm_prediction()
        resolver.refresh()
        self._start_periodic_tasks(resolver, authenticator, queue, store)

        handlers = collect_handlers(
            PredictionHandlers(dispatcher, limits),
            ModelHandlers(store, resolver, limits),
            self._job_handlers,
            self._inference_handlers,
        )
        self._grpc = GrpcListener(settings, limits, authenticator, handlers)
        self._http = None
        if settings.http_port:
            from svmd_server.api.http.listener import HttpListener  # Importing aiohttp takes 0.1 seconds.

            self._http = HttpListener(settings, limits, authenticator, handlers, dispatcher)

    def _start_job_runner(self, queue: JobQueue, store: Store, resolver: ModelResolver) -> None:
        on_change = partial(self._loop.call_soon_threadsafe, self._job_handlers.notify_watchers)
        runner = JobRunner(queue, store, resolver, self._settings, on_change)
        self._job_handlers.on_submit = runner.wake
        self._exit_stack.callback(runner.stop)

    def _start_periodic_tasks(
        self, resolver: ModelResolver, authenticator: Authenticator, queue: JobQueue, store: Store
    ) -> None:
        _start_periodic_task(resolver.refresh, _MODEL_REFRESH_SECONDS, self._stop_event, resolver.refresh_requested)
        _start_periodic_task(authenticator.reload, _TOKEN_RELOAD_SECONDS, self._stop_event)
        if self._rank == 0:
            _start_periodic_task(queue.expire_jobs, _JOB_EXPIRY_SECONDS, self._stop_event)
            _start_periodic_task(store.collect_garbage, _GARBAGE_COLLECTION_SECONDS, self._stop_event)

    async def serve(self) -> None:
        """Serve until SIGTERM or SIGINT, and then drain."""
        shutdown_requested = asyncio.Event()
        for signal_number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(signal_number, shutdown_requested.set)
        if parent := multiprocessing.parent_process():
            self._loop.add_reader(parent.sentinel, os._exit, 1)  # Exit if the parent dies.
        gc.freeze()  # Otherwise each full collection traverses Numba's and SQLAlchemy's objects, and stalls calls.
        if self._http:
            await self._http.start()
        await self._grpc.start()
        log.info("ready", address=format_address(self._settings.host, self._settings.port), process=self._rank)
        await shutdown_requested.wait()
        await self._drain()
        _schedule_forced_exit()

    async def _drain(self) -> None:
        log.info("draining", process=self._rank)
        self._supervisor.drain()
        self._inference_handlers.is_ready = False
        self._job_handlers.is_draining = True
        self._job_handlers.notify_watchers()
        if self._http:
            self._http.report_draining()
        await self._grpc.report_draining()
        with ThreadPoolExecutor(1, "svmd-stop") as executor:  # Calls may occupy every thread of the default executor.
            await asyncio.gather(
                self._grpc.stop(self._settings.drain_seconds),
                self._loop.run_in_executor(executor, self._exit_stack.close),
                *([self._http.stop()] if self._http else []),
            )


def _run_process(settings: Settings, change_token: ChangeToken | None, rank: int) -> None:
    logs.configure(settings.log_level)
    on_first_compilation(lambda: logs.log_compilation("prediction"))
    sys.setswitchinterval(_GIL_SWITCH_SECONDS)

    async def main() -> None:
        with ExitStack() as exit_stack:
            await _ServingProcess(settings, rank, change_token, exit_stack).serve()

    uvloop.run(main())


def _run_child_process(settings: Settings, change_token: ChangeToken | None, rank: int) -> None:
    """Run a serving process of rank above 0. It logs a startup error itself, as the command does for rank 0."""
    try:
        _run_process(settings, change_token, rank)
    except SvmdError as error:
        log.error("a serving process cannot start", process=rank, cause=str(error))
        sys.exit(1)


def _probe_port(host: str, port: int, flag: str) -> int:
    """Return `port`, or a free port if it is 0. Raise Conflict, naming the command's `flag`, if it is in use.

    Serving processes bind with SO_REUSEPORT, so without this check they could share a port with another server.
    """
    try:
        family, _, _, _, address = socket.getaddrinfo(get_bind_host(host), port)[0]
        with socket.create_server(address, family=family, dualstack_ipv6=is_dual_stack_wildcard(host)) as probe:
            return probe.getsockname()[1]
    except OSError as error:
        raise Conflict(
            f"cannot listen on {format_address(host, port)}: {error.strerror}; set another port with {flag}"
        ) from None


def serve(settings: Settings) -> None:
    """Run the server until SIGTERM or Ctrl-C."""
    for path in (settings.tls_cert, settings.tls_key, settings.tls_client_ca):
        if path and not os.access(path, os.R_OK):
            raise InvalidInput(f"cannot read the TLS file {path}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    settings = settings.model_copy(update={"port": _probe_port(settings.host, settings.port, "--port")})
    if settings.http_port:
        _probe_port(settings.host, settings.http_port, "--http-port")
    change_token = None
    if settings.processes > 1:
        Store(settings).database.engine.dispose()  # Create or migrate the database before the children start.
        shared_directory = settings.data_dir / _SHARED_ARRAY_DIRECTORY
        shutil.rmtree(shared_directory, ignore_errors=True)
        shared_directory.mkdir()
        change_token = ChangeToken()
    _run_process(settings, change_token, rank=0)
