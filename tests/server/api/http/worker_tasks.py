"""Tasks for JSON worker tests. A worker imports its task's module, and this one imports quickly."""

import os


def get_process_id(items):
    return [os.getpid()]


def exit_process(items):
    os._exit(3)
