"""The commands by which a person tells a task something: an answer, a right value, an effect's outcome."""

import getpass
from typing import Annotated

from typer import Argument, Option

from workmem_dist import InvalidValue
from workmem_dist.cli.control import StepId
from workmem_dist.cli.options import AsJson, Namespace, TaskId, Url, with_memory
from workmem_dist.cli.terminal import show, show_json
from workmem_dist.cli.typed_values import VALUE_HELP, AsText, read_value
from workmem_dist.model.values import encode

Value = Annotated[str, Argument(metavar="VALUE", help=VALUE_HELP)]


def answer(
    task_id: TaskId,
    step_id: StepId,
    typed: Value,
    by: Annotated[str | None, Option(metavar="NAME", help="Who answers. Default: your login name.")] = None,
    question: Annotated[str | None, Option(metavar="TEXT", help="Refuse unless this is the open question.")] = None,
    as_text: AsText = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Answer the question of a waiting step."""
    value, name = read_value(typed, as_text), _login_name() if by is None else by
    with_memory(url, namespace, lambda memory: memory.task(task_id).answer(step_id, value, by=name, question=question))
    show(f"step {step_id} has the answer {encode(value)}")


def correct(
    task_id: TaskId,
    key: Annotated[str, Argument(metavar="KEY", help="The fact that was wrong.")],
    typed: Value,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the steps; change nothing.")] = False,
    as_text: AsText = False,
    as_json: AsJson = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Replace a wrong fact, and redo the steps that relied on it."""
    value = read_value(typed, as_text)
    correction = with_memory(url, namespace, lambda memory: memory.task(task_id).correct(key, value, dry_run=dry_run))
    if as_json:
        return show_json(correction)
    show(f"fact {key} {'would be' if dry_run else 'is now'} {encode(value)}")
    show(f"relied on it: {', '.join(correction.relied) or '-'}")
    show(f"may follow: {', '.join(correction.may_follow) or '-'}")


def resolve(
    task_id: TaskId,
    step_id: StepId,
    key: Annotated[str, Argument(metavar="KEY", help="The key that the step gave to once().")],
    typed: Annotated[str | None, Argument(metavar="[RESULT]", help=f"What once() returns. {VALUE_HELP}")] = None,
    happened: Annotated[bool, Option("--happened/--not-happened", help="Whether the effect took place.")] = True,
    as_text: AsText = False,
    url: Url = None,
    namespace: Namespace = None,
) -> None:
    """Record what became of an effect whose outcome is unknown."""
    if typed is not None and not happened:
        raise InvalidValue("an effect that did not happen has no RESULT")
    result = None if typed is None else read_value(typed, as_text)
    with_memory(url, namespace, lambda memory: memory.task(task_id).resolve(step_id, key, result, happened=happened))
    outcome = f"happened, with the result {encode(result)}" if happened else "did not happen"
    show(f"effect {key} of step {step_id} {outcome}; `workmem redo` restarts the step")


def _login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return None
