"""Time and memory of the kernel methods. Only the references use several BLAS threads."""

import numpy as np
from sklearn.linear_model import RidgeClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import stepwise as sw

from .kernel_peers import IMPLEMENTATIONS, make_problem


def make_noisy_data(n_samples, n_columns):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_samples, n_columns))
    return X, X[:, 0] + X[:, -1] ** 2 + generator.normal(size=n_samples) > 1


class TunedRBF:
    params = ([150, 1000, 3000], list(IMPLEMENTATIONS))
    param_names = ("samples", "implementation")
    timeout, number, repeat, rounds, warmup_time = 900, 1, (1, 10, 2.0), 1, 0

    def setup(self, n_samples, implementation):
        self.X, self.y, self.X_test, self.y_test = make_problem(n_samples)
        try:
            IMPLEMENTATIONS[implementation](self.X[:50], self.y[:50])
        except ImportError as error:
            raise NotImplementedError from error

    def time_fit(self, _, implementation):
        IMPLEMENTATIONS[implementation](self.X, self.y)

    def track_auc(self, _, implementation):
        return roc_auc_score(
            self.y_test, IMPLEMENTATIONS[implementation](self.X, self.y)(self.X_test)
        )


class TunedLinear:
    params = ([(230, 8), (230, 500), (100_000, 200), (1000, 50_000)], ["stepwise", "scikit_learn"])
    param_names = ("shape", "implementation")
    timeout, repeat, rounds = 300, (1, 10, 2.0), 1

    def setup(self, shape, implementation):
        self.X, self.y = make_noisy_data(*shape)
        reference = make_pipeline(StandardScaler(), RidgeClassifierCV(np.geomspace(1e-3, 1e6, 28)))
        self.model = sw.LSSVMClassifier() if implementation == "stepwise" else reference

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, *_):
        self.model.fit(self.X, self.y)


class Nystroem:
    timeout, number, repeat, rounds, warmup_time = 300, 1, 1, 1, 0

    def setup(self):
        self.X, self.y = make_noisy_data(100_000, 70)

    def time_fit(self):
        sw.LSSVMClassifier("rbf", random_state=0).fit(self.X, self.y)

    def peakmem_fit(self, *params):
        self.time_fit(*params)


class Predict:
    params = (["linear", "polynomial", "rbf", "clinical"], [1, 10_000])
    param_names = ("kernel", "rows")

    def setup(self, kernel, n_rows):
        self.model = sw.LSSVMClassifier(kernel).fit(*make_noisy_data(300, 70))
        self.X_test, _ = make_noisy_data(n_rows, 70)

    def time_predict_proba(self, *_):
        self.model.predict_proba(self.X_test)

    def peakmem_predict_proba(self, *params):
        self.time_predict_proba(*params)


class Integration:
    params = (["early", "intermediate", "late"], [150, 1000])
    param_names = ("strategy", "samples")

    def setup(self, strategy, n_samples):
        self.X, self.y = make_noisy_data(n_samples, 82)
        self.model = sw.KernelIntegrationClassifier(
            {"clinical": slice(12), "genes": slice(12, None)},
            strategy=strategy,
            weights="equal" if strategy == "early" else "learned",
        )

    def time_fit(self, *_):
        self.model.fit(self.X, self.y)

    def peakmem_fit(self, *params):
        self.time_fit(*params)


class Reduction:
    params = ([150, 1000],)
    param_names = ("samples",)

    def setup(self, n_samples):
        self.X, self.y = make_noisy_data(n_samples, 70)

    def time_fit_transform(self, _):
        sw.KernelDimensionReduction().fit_transform(self.X, self.y)

    def peakmem_fit_transform(self, *params):
        self.time_fit_transform(*params)


class Compare:
    def setup(self):
        self.X, self.y = make_noisy_data(295, 82)

    def time_33_models(self):
        models = sw.integration_models({"clinical": slice(12), "genes": slice(12, None)})
        sw.compare(models, self.X, self.y, cv=2, repeats=1, random_state=0, progress=False)

    def peakmem_33_models(self, *params):
        self.time_33_models(*params)
