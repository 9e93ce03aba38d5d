"""Serves the chat and runs its agent in one process, on WORKMEM_URL or else in memory."""

import argparse
import os

import uvicorn

from .agent import Desk, crew_at
from .model import scripted
from .web import app_for

parser = argparse.ArgumentParser(prog="python -m examples.support", description=__doc__)
parser.add_argument("--port", type=int, default=8000)
parser.add_argument("--escalate-after", type=float, default=20, help="seconds that each approver has")
parser.add_argument("--follow-up-after", type=float, default=30, help="seconds of silence before the agent follows up")
given = parser.parse_args()
crew = crew_at(Desk(scripted, given.escalate_after, given.follow_up_after))
uvicorn.run(app_for(crew, os.environ.get("WORKMEM_URL", "memory://")), port=given.port)
