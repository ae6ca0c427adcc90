"""Sizes and waits that change no result. Tests and benchmarks shrink them, so that a small run meets every seam.

FORWHOM_TUNING holds the changes as JSON, which lets them reach child processes. It is no setting for users.
"""

import json
import os
from dataclasses import dataclass
from functools import cache


@dataclass(frozen=True)
class Tuning:
    shard_answers: int = 1000  # large enough that Prefect's cost per task vanishes, small enough to hold in memory
    page_items: int = 40_000  # read at once, since one shard's items lie all over the dataset's file
    stage_part_rows: int = 500  # of a rebuild's stage, for one worker
    validated_rows: int = 20_000  # handed to Great Expectations at once
    own_process_bytes: int = 8 << 20  # below this, starting a process takes longer than reading a raw file
    starts_validator_early: bool = True

    first_backoff_seconds: float = 0.5
    first_poll_seconds: float = 0.25  # of an application's memory
    stream_linger_seconds: float = 10.0  # of silence after an event such as [DONE], from a server that never closes
    webhook_retry_seconds: float = 1.0
    cluster_connect_seconds: float = 10

    upload_seconds: float = 2.0  # between uploads of a journal to a bucket
    lease_seconds: float = 30.0  # for which a lease in a bucket outlasts its holder
    unreachable_seconds: float = 5.0  # for which a bucket that does not answer is tried again
    outage_seconds: float = 600.0  # or this, where there is work to lose
    download_bytes: int = 64 << 20  # of a view's files in a bucket, above which they are read in place

    batch_quiet_seconds: float = 1.0  # with no new call, after which a round goes out
    batch_first_poll_seconds: float = 1.0
    batch_requests: int = 50_000  # the Batch API's limits on one file
    batch_bytes: int = 200_000_000

    report_answers_of_each: int = 20  # kind of answer, before the most telling take the rest of the room
    report_answers: int = 10_000
    report_bytes: int = 12_000_000  # with the rest of the page, and encoded for mail, this stays under 20 MB


def tuning() -> Tuning:
    return _parsed(os.environ.get("FORWHOM_TUNING") or "{}")


@cache
def _parsed(changes: str) -> Tuning:
    return Tuning(**json.loads(changes))
