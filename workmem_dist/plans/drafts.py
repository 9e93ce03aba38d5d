"""Tells a model's answer from its reasoning, its drafts and its examples."""

import re

from workmem_dist.errors import InvalidPlan

_THOUGHT = r"(?:think|thinking|thoughts?)"
_ASIDE = rf"(?:{_THOUGHT}|reasoning|reflection|analysis|scratchpad|draft|examples?)"
# As in <think>, ◁think▷, <|begin_of_thought|> and [THINK]. Any other word in square brackets is Markdown.
_TAG = re.compile(
    rf"(?:[<◁]\|?|\[(?=/?{_THOUGHT}\]))(?:(?P<closes>/|end_of_)|begin_of_)?(?:\w{{1,20}}:)?(?P<name>{_ASIDE})\|?[>▷\]]",
    re.IGNORECASE,
)
_SPACE = re.compile(r"\s*+")

_NEAR = 400
_SENTENCE_END = re.compile(r"(?<!e\.g)[.!?]\s+|\n", re.IGNORECASE)
_MARKUP = re.compile(r"[*_#>`]")
# What a plan is for says nothing of whether it is final: "the plan to write a draft".
_PURPOSE = re.compile(r"\b(plan|steps) (?:to|that|which|for(?! example| instance))\b[^,;(]*", re.IGNORECASE)
_DRAFT = r"(?:draft|example|sample)"
_A_DRAFT = rf"(?:(?:only|just|merely|still) )?(?:(?:an?|the|my|one) )?(?:(?!final|to )\w+ ){{0,2}}?{_DRAFT}\b"
_THIS_IS = r"\b(?:here|this|that|it|above|below|following)(?: plan)?(?: is| was|['\u2019]s) "
_DISOWNS = re.compile(
    rf"{_THIS_IS}(?:{_A_DRAFT}(?! (?:step|task))|not (?:yet |the |my )?final\b)"
    rf"|(?:^|\()(?:(?:only|just) an? {_DRAFT}|not final)\b",
    re.IGNORECASE,
)
_INTRODUCES_A_DRAFT = re.compile(
    "|".join(
        [
            rf"^(?:an? |my )?(?:first |rough |initial )?{_DRAFT}(?: plan)?(?: \d| of\b| for\b| ?\()",
            rf"(?:(?<!the )(?<!your )\b{_DRAFT}(?: plan| format| output| reply)?|\bfor instance|\be\.g)[\s:.,)]*\Z",
            r"^(?:for example|for instance|as an example|e\.g)\b",
            r"\b(?:could|might|would) look\b",
        ]
    ),
    re.IGNORECASE,
)


def end_of_reasoning(text: str, plan_key: re.Pattern[str]) -> int:
    """Where the answer starts. `plan_key` finds a sign of a plan."""
    start = 0 if _opening_at(text, 0) else _end_of_unopened_thought(text, plan_key)
    while opening := _opening_at(text, start):
        closings = (tag for tag in _TAG.finditer(text, opening.end()) if tag["closes"])
        if not (closing := next((tag for tag in closings if tag["name"].lower() == opening["name"].lower()), None)):
            raise InvalidPlan(f"the reply ends inside {opening[0]}, before any plan")
        start = closing.end()
    return start


def is_draft(before: str, after: str) -> bool:
    """Whether the words around a plan put it inside an aside, or call it a draft or an example."""
    opened, closed = list(_TAG.finditer(before))[-1:], _TAG.search(after)
    if (opened and not opened[0]["closes"]) or (closed and closed["closes"]):
        return True
    introduction = "".join(_sentences(before.rstrip()[-_NEAR:])[-1:])
    remarks = [introduction, *_sentences(after.lstrip()[:_NEAR])]
    return bool(_INTRODUCES_A_DRAFT.search(introduction)) or any(map(_DISOWNS.search, remarks))


def _opening_at(text: str, position: int) -> re.Match[str] | None:
    space = _SPACE.match(text, position)
    tag = space and _TAG.match(text, space.end())
    return tag if tag and not tag["closes"] else None


def _end_of_unopened_thought(text: str, plan_key: re.Pattern[str]) -> int:
    """Some models' prompts hold the opening tag. At the start of a line, the closing one is not a step's text."""
    tags = list(_TAG.finditer(text))
    for tag in tags:
        if (
            tag["closes"]
            and re.fullmatch(_THOUGHT, tag["name"].lower())
            and text[tag.start() - 1 : tag.start()] in "\n"
        ):
            # A block that opens after a plan is an afterthought, and must not hide that plan.
            return 0 if tag is not tags[0] and plan_key.search(text, 0, tags[0].start()) else tag.end()
    return 0


def _sentences(words: str) -> list[str]:
    sentences = (_PURPOSE.sub(r"\1", part).strip() for part in _SENTENCE_END.split(_MARKUP.sub("", words)))
    return [sentence for sentence in sentences if sentence]
