"""A backoff policy in Python: delays grow as the Fibonacci numbers do."""

import json

from componentize_py_types import Err
from wit_world import exports
from wit_world.exports.backoff import Timer
from wit_world.exports.setup import Info
from wit_world.imports.types import FinishedRun, Outcome, Priority

SECOND = 1_000_000_000
DEFAULTS = {"step_seconds": 1, "max_seconds": 900}
LARGEST_SETTING = 365 * 24 * 3600
SCHEMA = {
    "type": "object",
    "properties": {
        name: {"type": "integer", "description": description, "default": DEFAULTS[name]}
        for name, description in [
            ("step_seconds", "The delay after the first failure."),
            ("max_seconds", "The longest delay, unless a hint asks for more."),
        ]
    },
}

configured = dict(DEFAULTS)


class Setup(exports.Setup):
    def describe(self) -> Info:
        return Info(
            name="fibonacci",
            version="0.1.0",
            description="Delays that grow as the Fibonacci numbers do",
            memo_format=0,
            settings_schema=json.dumps(SCHEMA),
        )

    def configure(self, slot: str, settings: str) -> None:
        for name, value in json.loads(settings).items():
            if name not in DEFAULTS:
                raise Err(f"unknown setting `{name}`; the valid ones are {', '.join(DEFAULTS)}")
            if type(value) is not int or not 1 <= value <= LARGEST_SETTING:
                raise Err(f"`{name}`: expected a whole number from 1 to {LARGEST_SETTING}")
            configured[name] = value


class Backoff(exports.Backoff):
    def after_run(self, run: FinishedRun) -> Timer | None:
        if run.outcome == Outcome.TERMINAL:
            return None
        if run.outcome == Outcome.SUCCEEDED:
            return None if run.hint is None else Timer(run.hint, Priority.NORMAL)
        after = delay(run.failures) if run.backoff_left is None else run.backoff_left
        return Timer(max(after, run.hint or 0), Priority.NORMAL)


def delay(failures: int) -> int:
    """In nanoseconds. It stops at the longest delay, so a huge count costs no more fuel."""
    longest = configured["max_seconds"]
    previous, seconds = 0, configured["step_seconds"]
    while failures > 1 and seconds < longest:
        previous, seconds = seconds, previous + seconds
        failures -= 1
    return min(seconds, longest) * SECOND
