// Finds the clues of book/symptoms.toml in pasted text. Only the clues' phrases become patterns.
const Clues = (() => {
  const GAP = ".{0,60}?";
  const BETWEEN_WORDS = "[^a-z0-9]{0,8}";
  const WORD_START = "(?<![a-z0-9])";
  const WORD_END = "(?![a-z0-9])";
  // Short words must stand alone, or "ash" would be found in "flash" and "not" in "notebook".
  const MAY_START_IN_A_WORD = 12;
  const MAY_END_IN_A_WORD = 5;
  const LONG_LOG = 50_000;

  // What terminals, launchers and log files add. A copied colour code often lacks its escape.
  const COLOUR = /\x1b\[[0-9;?]*[a-z]|(?:\\x1b|\\u001b|\\033|\u241b|\ufffd)?\[[0-9;]{1,20}m/gi;
  const PROCESS = /\[(?:rank|default) ?\d+\]:?|\([\w ]{0,40}pid=\d+[^)\n]{0,40}\)/gi;
  const INVISIBLE = /[\u00ad\u200b-\u200d\ufeff]/g;
  const SPACING = /(?:\\r\\n|\\n(?![a-z])|[\s\u2500-\u257f])+/g;

  /** One line of plain text. A long log first loses the lines that repeat but for their numbers. */
  function tidy(text) {
    if (text.length > LONG_LOG) {
      const kinds = new Map();
      for (const line of text.split(/[\r\n]+/)) {
        const kind = line.replace(/\b\d\w*/g, "");
        if (!kinds.has(kind)) kinds.set(kind, line);
      }
      text = [...kinds.values()].join("\n");
    }
    for (const noise of [COLOUR, PROCESS, INVISIBLE]) text = text.replace(noise, "");
    return text.normalize("NFKC").replace(SPACING, " ");
  }

  /** A pattern for some words. A space may fall inside any of them, where a line was wrapped. */
  function spell(text) {
    const words = text.toLowerCase().match(/[a-z0-9]+|\*/g);
    const { length } = words.join("");
    const spelt = words.map((word) => (word === "*" ? "[a-z0-9]+" : [...word].join(" ?")));
    const start = length < MAY_START_IN_A_WORD || words[0] === "*" ? WORD_START : "";
    return start + spelt.join(BETWEEN_WORDS) + (length < MAY_END_IN_A_WORD ? WORD_END : "");
  }

  function pattern({ phrases }) {
    const either = (part) => `(?:${part.split("|").map(spell).join("|")})`;
    const sources = phrases.map((phrase) => phrase.split("...").map(either).join(GAP));
    return new RegExp(sources.join("|"), "gi");
  }

  /** The match, widened to whole identifiers: CUBLAS_STATUS becomes CUBLAS_STATUS_ALLOC_FAILED. */
  function quote({ 0: matched, index, input }) {
    const end = index + matched.length;
    const [before] = input.slice(Math.max(0, index - 50), index).match(/\w*$/);
    const [after] = input.slice(end, end + 50).match(/^\w*/);
    return (before + matched + after).slice(-200);
  }

  /** A map from the name of each clue in the tidied text to the words that showed it. */
  function find(text, clues) {
    const found = new Map();
    for (const [name, clue] of Object.entries(clues)) {
      const blank = (rest, other) => rest.replace(pattern(clues[other]), "\n");
      const match = pattern(clue).exec(clue.outside.reduce(blank, text));
      if (match) found.set(name, quote(match));
    }
    return found;
  }

  return { tidy, find };
})();
