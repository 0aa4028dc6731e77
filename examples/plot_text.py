"""Sparse text classification: an L1 penalty finds the few words that matter in made-up reviews."""

import matplotlib.pyplot as plt
import numpy as np
from schuss import SGDClassifier
from sklearn.feature_extraction.text import TfidfVectorizer

rng = np.random.default_rng(0)
moods = [["dull", "slow", "broken", "rude", "cold"], ["superb", "quick", "sturdy", "kind", "tasty"]]
filler = [f"word{number}" for number in range(3000)]
y = rng.integers(2, size=3000)
reviews = [
    " ".join([*rng.choice(filler, 20), *rng.choice(moods[mood ^ (rng.random() < 0.1)], 2)]) for mood in y
]

vectorizer = TfidfVectorizer()
X = vectorizer.fit_transform(reviews)
model = SGDClassifier("log_loss", penalty="l1", alpha=1e-3, random_state=0).fit(X[:2000], y[:2000])

used = np.flatnonzero(model.coef_[0])
used = used[model.coef_[0, used].argsort()]
_, axes = plt.subplots(figsize=(6, 3.5), layout="constrained")
axes.barh(vectorizer.get_feature_names_out()[used], model.coef_[0, used])
axes.set(
    xlabel="weight",
    title=f"{len(used)} of {X.shape[1]} words; test accuracy {model.score(X[2000:], y[2000:]):.2f}",
)
plt.show()
