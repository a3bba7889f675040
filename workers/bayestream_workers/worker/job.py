"""What a supervisor tells a worker."""

import os
import secrets
from dataclasses import dataclass

from bayestream.config import Config
from bayestream.config.servers import Servers


@dataclass(frozen=True)
class Job:
    config: Config
    servers: Servers
    # How the user named the model.
    reference: str
    # This worker's number, and how many the supervisor runs for the model.
    slot: int
    workers: int
    # Kept across restarts, so that a restart ends the dead worker's transaction at once.
    transactional_id: str
    until_idle: bool
    json_logs: bool


def jobs_for(
    config: Config, servers: Servers, reference: str, workers: int, until_idle: bool = False, json_logs: bool = False
) -> list[Job]:
    return [
        Job(config, servers, reference, slot, workers, f"{config.group}.{secrets.token_hex(8)}", until_idle, json_logs)
        for slot in range(workers)
    ]


def is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
