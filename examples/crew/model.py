"""Stands where a real crew calls its model. The example's agents decide by rule, so they need no key."""

import asyncio
import os
from pathlib import Path

from workmem_dist import Claim, Context

SECONDS_PER_CALL = 0.4


async def consult_model(claim: Claim, context: Context) -> None:
    """Takes a model's time, and saves the prompt if the variable PROMPT_FOLDER names a folder."""
    if folder := os.environ.get("PROMPT_FOLDER"):
        Path(folder, f"{claim.step.id}.txt").write_text(context.text, encoding="utf-8")
    await asyncio.sleep(SECONDS_PER_CALL)
