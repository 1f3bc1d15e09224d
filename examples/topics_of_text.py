"""From raw text to a picture of its topics: python topics_of_text.py [FILE ...]

Each file is a document. With none, the documents are SciPy's docstrings.
"""

import sys
from pathlib import Path

from scipy import interpolate, linalg, ndimage, optimize, signal, special, stats
from sklearn.feature_extraction.text import CountVectorizer

import adamplus_native as ap

documents = [Path(name).read_text(errors="replace") for name in sys.argv[1:]] or [
    (getattr(module, name).__doc__ or "").partition("Examples\n")[0]
    for module in (interpolate, linalg, ndimage, optimize, signal, special, stats)
    for name in module.__all__
]
vectorizer = CountVectorizer(token_pattern=r"\b[a-z]{4,}\b", stop_words="english", max_df=0.15)
counts = vectorizer.fit_transform(documents)
model = ap.models.LDA(15, random_state=0).fit(counts)
ap.plot.topics(model, vectorizer.get_feature_names_out()).savefig("topics.png")
print(
    f"{counts.shape[0]:,} documents, {counts.shape[1]:,} terms, {model.n_iter_} passes: topics.png"
)
