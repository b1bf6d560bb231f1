// The theme's search wants every word of a query on one page, so a pasted error finds nothing.
// This ranks the symptoms for a known error at once, and for any query that the search gives up on.
document.addEventListener("DOMContentLoaded", () => {
  const results = document.getElementById("search-results");
  const query = new URLSearchParams(location.search).get("q");
  if (!results || !query?.trim()) return;

  const ranking = rankSymptoms(query, SYMPTOM_INDEX);
  const answer = new Answer();
  const heading = Answer.make("h2", "", "From the symptom index");
  const section = Answer.make("section", "search-fallback", heading, answer.element);
  const show = () => {
    results.before(section);
    answer.show(ranking);
  };
  if (ranking.isKnownError) show();

  // Sphinx has no event for the end of a search. It writes its summary last.
  new MutationObserver((_, observer) => {
    if (!results.querySelector(".search-summary:not(:empty)")) return;
    observer.disconnect();
    if (results.querySelector("ul.search li")) return;
    if (!ranking.isKnownError) show();
    // "Your search did not match any documents" would contradict or repeat the answer above it.
    if (ranking.matches.length || ranking.isKnownError) results.hidden = true;
    else results.after(section);
  }).observe(results, { childList: true, subtree: true });
});
