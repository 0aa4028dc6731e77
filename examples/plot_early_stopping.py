"""Early stopping ends the fit when the held-out score stalls, and keeps the best epoch."""

import matplotlib.pyplot as plt
import schuss
from sklearn.datasets import load_digits

model = schuss.SGDClassifier("log_loss", early_stopping=True, validation_fraction=0.25, random_state=0)
model.fit(*load_digits(return_X_y=True))
print(f"stopped after {model.n_iter_} epochs; best score {model.history_['validation_score'].max():.3f}")
schuss.plot_history(model)
plt.show()
