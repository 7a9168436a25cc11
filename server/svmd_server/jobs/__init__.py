"""Durable training jobs: uploads, the queue, and the worker processes. Start reading at worker.py."""

from svmd_server.jobs.queue import JobQueue
from svmd_server.jobs.runner import JobRunner
from svmd_server.jobs.upload import Upload

__all__ = ["JobQueue", "JobRunner", "Upload"]
