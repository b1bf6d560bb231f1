// Draws a ranking, for the error box and for the search page. Text only ever becomes text nodes.
class Answer {
  constructor() {
    this.status = Answer.make("p", "answer-status");
    this.status.setAttribute("role", "status");
    this.details = Answer.make("div", "answer-details");
    this.element = Answer.make("div", "answer", this.status, this.details);
  }

  clear() {
    this.status.replaceChildren();
    this.details.replaceChildren();
  }

  show({ matches, uncovered }) {
    const { make, prose, links } = Answer;
    const summary = Answer.summary(matches, uncovered);
    // A screen reader speaks every change, so typing must not rewrite the same sentence.
    if (this.status.textContent !== summary) this.status.textContent = summary;
    const { advice, read } = SYMPTOM_INDEX.otherwise;
    this.details.replaceChildren(
      matches.length
        ? make("ol", "answer-matches", ...matches.map(Answer.card))
        : make("p", "answer-otherwise", ...prose(advice), " See ", ...links(read), "."),
    );
  }

  static summary(matches, uncovered) {
    const aside = uncovered ? ` The book does not cover “${uncovered}”.` : "";
    if (!matches.length) return `Nothing in the book matches.${aside}`;
    const [first, second] = matches;
    // A lead of less than a point only decides the order. It is no reason to name a winner.
    if (second && first.score - second.score < 1) {
      return `${matches.length} possible causes. Compare each one's circumstances with yours.${aside}`;
    }
    const count = second ? `${matches.length} matches. The closest is` : "One match:";
    return `${count} “${first.read[0].title}”. Check that its circumstances are yours.${aside}`;
  }

  static card({ read: [page, ...others], when, evidence }) {
    const { make, prose, links, separated } = Answer;
    const line = (label, ...content) => make("p", "", make("b", "", `${label}: `), ...content);
    const quotes = evidence.map((words) => make("q", "", words));
    return make(
      "li",
      "",
      make("p", "answer-page", ...links([page])),
      line("When it applies", ...prose(when)),
      line("Found in your text", ...separated(quotes)),
      ...(others.length ? [line("See also", ...links(others))] : []),
    );
  }

  static links(pages) {
    const root = document.documentElement.dataset.content_root;
    const link = ({ title, url }) => Object.assign(Answer.make("a", "", title), { href: root + url });
    return Answer.separated(pages.map(link));
  }

  /** The index's own text, where backticks mark code. */
  static prose(text) {
    return text.split("`").map((part, i) => (i % 2 ? Answer.make("code", "literal", part) : part));
  }

  static separated(nodes) {
    return nodes.flatMap((node) => [", ", node]).slice(1);
  }

  static make(tag, className, ...children) {
    const element = Object.assign(document.createElement(tag), { className });
    element.append(...children);
    return element;
  }
}
