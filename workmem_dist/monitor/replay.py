"""What each event says about a status. The dashboard's page replays with these same tables."""

from workmem_dist.model.records import ENDED

STEP_STATUS_AFTER = {
    **{f"step.{status}": status for status in ("blocked", "ready", "waiting", *sorted(ENDED))},
    **dict.fromkeys(("step.retrying", "step.lost", "step.released", "step.conflicted"), "ready"),
    "step.started": "running",
}
TASK_STATUS_AFTER = {
    **{f"task.{status}": status for status in ("paused", "promoting", "succeeded", "failed", "cancelled")},
    **dict.fromkeys(("task.created", "task.resumed", "task.reopened"), "running"),
}
