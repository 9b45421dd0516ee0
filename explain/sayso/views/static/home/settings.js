// The composer's model, value function and other options.

import { createElement, setChildren } from "../view/dom.js";

const VALUE_NOTES = {
  answer_logprob: "How likely the model finds its answer. The best choice where a model offers it.",
  contrastive: "Why this answer, and not the foil.",
  label_margin: "Why one label, and not the others. Separate them with commas.",
  answer_jsd: "How far the model's next-token distributions move along the answer.",
  tfidf_cosine: "How many of the answer's words remain in each new answer.",
  word_error_rate: "How closely each new answer follows the answer, word by word.",
  embedding_cosine: "How close each new answer is in meaning.",
  entailment: "Whether each new answer still implies the answer.",
};
const form = document.getElementById("composer");
const fields = form.elements;
const more = form.querySelector("details");
let models = [];
let adopted = [];

export function setModels(offered) {
  models = offered;
  setChoices(
    fields.model,
    models.map((model) => model.name),
  );
  syncModelOptions();
}

/** Take over the options that a request names, and let go of those that came with the one before. */
export function adoptOptions(request) {
  for (const [field, value] of adopted) if (field.value === value) field.value = field.options?.[0].value ?? "";
  adopted = [];
  if (models.some((model) => model.name === request.model)) {
    fields.model.value = request.model;
    syncModelOptions();
  }
  const { name, foil, labels } = getValueChoice(request);
  const given = { ...request, value: name, foil, labels: labels?.join?.(", ") };
  for (const key of ["value", "players", "estimand", "foil", "labels", "budget", "max_new_tokens", "answer"]) {
    if (given[key] == null) continue;
    const field = fields[key];
    // One that this model lacks is kept, so that the service can say why it cannot be.
    if (field.options && ![...field.options].some((option) => option.value === given[key]))
      field.add(new Option(given[key]));
    field.value = given[key];
    if (more.contains(field)) adopted.push([field, field.value]);
  }
  more.open ||= adopted.length > 0;
  if (request.curves != null) fields.curves.checked = request.curves;
  syncValueOptions();
}

/** The request with the form's options in it. */
export function applySettings(request) {
  const name = fields.value.value;
  const value = getValueChoice(request).name === name ? { ...getValueChoice(request) } : { name };
  if (name === "contrastive") value.foil = fields.foil.value;
  if (name === "label_margin" && value.labels?.join?.(", ") !== fields.labels.value) {
    value.labels = fields.labels.value
      .split(",")
      .map((label) => label.trim())
      .filter(Boolean);
  }
  const number = (field) => (field.value ? Number(field.value) : undefined);
  return {
    ...request,
    model: fields.model.value,
    value,
    players: fields.players.value,
    estimand: fields.estimand.value,
    budget: number(fields.budget),
    max_new_tokens: number(fields.max_new_tokens),
    answer: fields.answer.value || undefined,
    curves: fields.curves.checked,
  };
}

/** Move to a model that takes audio, if there is one and the chosen one does not. */
export function preferAudio() {
  const acceptsAudio = ({ capabilities }) => capabilities.includes("audio") || capabilities.includes("transcript");
  if (!acceptsAudio(getSelectedModel()) && models.some(acceptsAudio))
    adoptOptions({ model: models.find(acceptsAudio).name });
}

const getValueChoice = ({ value }) => (typeof value === "string" ? { name: value } : (value ?? {}));
const getSelectedModel = () => models.find((model) => model.name === fields.model.value);

function setChoices(select, names, query = select.value) {
  setChildren(
    select,
    names.map((name) => createElement("option", { value: name }, name)),
  );
  select.value = names.includes(query) ? query : names[0];
}

function syncModelOptions() {
  const { values, capabilities, default_value } = getSelectedModel();
  const best = default_value.name;
  setChoices(fields.value, values, values.includes(fields.value.dataset.picked) ? fields.value.dataset.picked : best);
  setChoices(fields.players, [
    "words",
    "sentences",
    "lines",
    "paragraphs",
    "fields",
    "messages",
    ...capabilities.filter((each) => each === "tokens"),
  ]);
  syncValueOptions();
}

function syncValueOptions() {
  setChildren(document.getElementById("value-note"), VALUE_NOTES[fields.value.value]);
  for (const label of form.querySelectorAll("[data-for]")) label.hidden = label.dataset.for !== fields.value.value;
}

fields.model.addEventListener("input", syncModelOptions);
fields.value.addEventListener("input", () => {
  fields.value.dataset.picked = fields.value.value;
  syncValueOptions();
});
