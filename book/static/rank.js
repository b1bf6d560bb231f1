// Ranks the symptoms of book/symptoms.toml by the clues that a text holds.

/**
 * Returns:
 * - `matches`, best first, each a symptom with its `score` and the `evidence` quoted from the text;
 * - `isKnownError`, whether the text has an error message that the index lists, covered or not;
 * - `uncovered`, the words of an error that the book has nothing on, if the text has one.
 */
function rankSymptoms(pasted, { clues, symptoms }) {
  const WEIGHT = { error: 5, name: 4, aftermath: 3 };
  const DESCRIBED = 2;
  const ANY_ERROR = /traceback \(most recent|(?<!\bno )(?:error|exception) ?:|\bassert.{0,200}failed/i;

  const text = Clues.tidy(pasted);
  const found = Clues.find(text, clues);
  const has = (name) => found.has(name);
  const isMessage = (name) => ["error", "aftermath"].includes(clues[name].kind);
  const uncovered = [...found.keys()].find((name) => clues[name].kind === "uncovered");
  // A traceback is full of names and of source code. They must not make a match by themselves,
  // or an ImportError that passes through dcnv4.py would lead to the DCNv4 chapter.
  const isKnownError = uncovered !== undefined || [...found.keys()].some(isMessage);
  const needsMessage = isKnownError || ANY_ERROR.test(text);
  const holds = (sign) => sign.every(has) && (!needsMessage || sign.some(isMessage));

  let matches = [];
  for (const symptom of symptoms) {
    const signs = symptom.signs.map((sign) => sign.split(" + "));
    if (!signs.some(holds) || symptom.unless.some(has)) continue;
    const present = signs.filter((sign) => sign.every(has)).flat();
    const names = [...new Set([...present, symptom.about, ...symptom.hints])].filter(has);
    // However many ways the reader puts it, their description counts once. Where it fits both
    // a library's symptom and a general one, it favours the library's.
    const kinds = names.map((name) => clues[name].kind);
    const described = kinds.includes("description") ? DESCRIBED + (symptom.about ? 0.5 : 0) : 0;
    matches.push({
      ...symptom,
      score: kinds.reduce((sum, kind) => sum + (WEIGHT[kind] ?? 0), described),
      evidence: [...new Set(names.map((name) => found.get(name)))],
    });
  }
  // Text that names one library rules out the others.
  if (matches.some(({ about }) => has(about))) {
    matches = matches.filter(({ about }) => !about || has(about));
  }
  matches.sort((a, b) => b.score - a.score);
  return { matches, isKnownError, uncovered: found.get(uncovered) };
}
