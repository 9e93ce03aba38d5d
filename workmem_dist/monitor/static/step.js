// The side panel: one step's result, attempts and notes, and what its model saw.

import { get, paced } from "./api.js";
import { answer, redo, showText, skip } from "./dialogs.js";
import { ENDED, bar, button, clock, counted, duration, empty, fill, h, muted, number, pill, section } from "./dom.js";
import { colourOf, outcomeOf } from "./replay.js";
import { stepLink } from "./tables.js";

const MOST_NAMES = 30;
const SECTION_NAMES = { protected: "goal, rules and step", others: "other work", rest: "marks" };

export function stepPanel(page) {
  const element = h("aside", { class: "card padded step", "aria-label": "Step" });
  let [details, loadedFor, context, chosenContext] = [null, null, null, null];

  const update = paced(async () => {
    const id = page.selected;
    if (!page.plan.has(id)) return fill(element, empty("Choose a step to see its result, its notes and what its model saw."));
    const step = page.replay.step(id);
    const version = JSON.stringify([id, step.events.length, page.isLive]);
    if (version !== loadedFor) {
      details = await get("step", { task: page.id, step: id });
      if (JSON.parse(loadedFor)?.[0] !== id) chosenContext = null;
      loadedFor = version;
    }
    const wanted = Math.min(chosenContext ?? Infinity, step.contexts);
    if (context?.step_id !== id || context.number !== wanted) {
      context = wanted ? { ...(await get("context", { task: page.id, step: id, number: wanted })), number: wanted } : null;
    }
    fill(element, h("div", { "data-step": id }, contents(page.plan.get(id), step)));
  }, 30);

  function contents({ id, role, after, spawner }, step) {
    const question = page.isLive && page.present.questions.get(id);
    const noted = new Set(step.events.map((event) => event.data.ref));
    const notes = details.notes.filter((note) => page.isLive || noted.has(note.ref));
    const actions = [
      question && button("Answer…", () => answer(page, id, page.present.questions.get(id)), { class: "primary" }),
      step.attempts.length > 0 && !(spawner && step.status === "cancelled") && button("Redo…", () => redo(page, id)),
      (!ENDED.has(step.status) || step.status === "failed") && button("Skip…", () => skip(page, id)),
    ];
    const children = page.steps.filter((other) => other.spawner === id).map((child) => child.id);
    return [
      h("div", { class: "title" }, h("h2", null, id), pill(step.status)),
      h("p", { class: "prose" }, muted(`${role}  `), details.instruction),
      page.isLive && !ENDED.has(step.status) && h("p", { class: "notice" }, question || page.present.step_reasons.get(id) || "…"),
      ENDED.has(step.status) && step.detail && h("p", { class: `notice ${step.status}` }, step.detail),
      page.canAct && h("div", { class: "actions left" }, actions),
      step.status === "succeeded" && details.result && section(page.isLive || !details.earlier.length ? "Result" : "Latest result", value(details.result)),
      details.earlier.length > 0 && section("Results that a redo replaced", details.earlier.map(value)),
      context && section("What its model saw", seen(step.contexts)),
      details.input && section("Input", value(details.input)),
      links("After", after),
      links("Spawned by", spawner ? [spawner] : []),
      links("Children", children),
      step.attempts.length > 0 && section("Attempts", step.attempts.slice(-MOST_NAMES).map(attemptLine)),
      notes.length > 0 && section("Notes", details.older_notes > 0 && muted(`${counted(details.older_notes, "older note")} not shown`), notes.map(noteLine)),
    ];
  }

  const links = (title, ids) =>
    ids.length > 0 &&
    section(title, h("div", { class: "names" }, ids.slice(0, MOST_NAMES).map((id) => stepLink(page, id, title)), ids.length > MOST_NAMES && muted(`and ${number(ids.length - MOST_NAMES)} more`)));

  const value = ({ text, ref }) => [h("pre", { tabindex: 0 }, text), ref && refLink(ref, "Read it all")];

  const refLink = (ref, label = ref) =>
    button(label, async () => {
      const text = await get("text", { task: page.id, ref, step: page.selected }).catch((error) => error.message);
      showText(ref, h("pre", { tabindex: 0 }, text));
    }, { class: "link", "data-key": `ref ${ref}` });

  const noteLine = (note) =>
    h("div", { class: "note" }, muted([note.kind, note.name].filter(Boolean).join(" · ")), note.args && value(note.args), value(note.value));

  function seen(count) {
    const sections = Object.entries(context.sections).filter(([, tokens]) => tokens > 0);
    const parts = sections.map(([name, tokens], place) => [`part${place % 8}`, tokens, `${SECTION_NAMES[name] ?? name} ${number(tokens)}`]);
    const turn = (by, label) =>
      button(label, () => {
        chosenContext = context.number + by >= count ? null : Math.max(context.number + by, 1);
        update();
      }, { "data-count": count });
    return [
      h(
        "div",
        { class: "title" },
        h("span", null, `${number(context.tokens)} of ${number(context.budget)} tokens`, count > 1 && muted(` · call ${context.number} of ${count}`)),
        count > 1 && h("span", { class: "actions" }, turn(-1, "Earlier"), turn(1, "Later")),
      ),
      bar([...parts, ["rest", context.budget - context.tokens, "unused"]], "tokens by section"),
      h("div", { class: "names" }, parts.map(([kind, , label]) => h("span", { class: `key ${kind}` }, label))),
      h("pre", { tabindex: 0 }, context.text),
      context.omitted.length > 0
        ? h("div", { class: "names" }, muted("Shortened or left out:"), context.omitted.slice(0, 100).map((ref) => refLink(ref)), context.omitted.length > 100 && "…")
        : muted("Nothing was left out."),
    ];
  }

  return { element, update };
}

const attemptLine = (attempt) =>
  h(
    "div",
    { class: "note" },
    h("span", { class: `key ${colourOf(attempt)}` }, `${attempt.number}. ${outcomeOf(attempt)}`),
    muted(` ${clock(attempt.from)}`, attempt.to && `, ${duration(attempt.to - attempt.from)}`, ` on ${attempt.worker}`),
    attempt.detail && attempt.outcome !== "waiting" && h("pre", { class: "error" }, attempt.detail),
  );
