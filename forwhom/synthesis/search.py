"""Finding the texts that bear on a question, by their words."""

from collections.abc import Sequence


def bm25(question: str, texts: Sequence[str]) -> Sequence[float]:
    """Each text's relevance. It is 0 for one that shares no word with the question."""
    import bm25s

    asked, *documents = bm25s.tokenize([question, *texts], stopwords="en", return_ids=False, show_progress=False)
    if not any(word in document for document in documents for word in asked):
        return [0.0] * len(texts)
    index = bm25s.BM25()
    index.index(documents, show_progress=False)
    scores: Sequence[float] = index.get_scores(asked)
    return scores
