"""Trains on lines of text, hashed a batch at a time."""

from itertools import islice, product

from schuss import SGDClassifier
from sklearn.feature_extraction.text import HashingVectorizer

# Stands in for a large file with a label and a text on each line.
verbs = {"sport": ["won", "lost", "played"], "food": ["baked", "ate", "salted"]}
lines = (
    f"{label}\t{who} {verb} it"
    for label in verbs
    for who, verb in product(["we", "they", "you"], verbs[label])
)
vectorizer = HashingVectorizer()


def batches():
    while batch := [line.split("\t") for line in islice(lines, 5)]:
        labels, texts = zip(*batch, strict=True)
        yield vectorizer.transform(texts), labels


model = SGDClassifier().fit_stream(batches())
print(model.predict(vectorizer.transform(["she baked bread", "he won twice"])))
