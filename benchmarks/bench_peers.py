"""The workloads of `peers.py` at three sizes, so that asv times all implementations in one run."""

from threadpoolctl import threadpool_limits

from . import workloads


class _Comparison:
    param_names = ("size", "implementation")
    timeout, number, repeat, rounds, warmup_time = 600, 1, (1, 20, 2.0), 1, 0

    def setup(self, size, implementation):
        threadpool_limits(1)  # for the rest of this benchmark's own process
        try:
            self.function = self.workload(workloads.get_problem(size), 1)[0][implementation]
        except ImportError as error:
            raise NotImplementedError from error

    def time_one_thread(self, *_):
        self.function()


class ForestFit(_Comparison):
    workload, params = (
        staticmethod(workloads.make_fit_workload),
        (list(workloads.SIMULATED), ["stepwise", "scikit-learn"]),
    )


class LeafIds(_Comparison):
    workload, params = (
        staticmethod(workloads.make_leaf_workload),
        (list(workloads.SIMULATED), ["stepwise", "apply"]),
    )


class Scores(_Comparison):
    workload, params = (
        staticmethod(workloads.make_score_workload),
        (list(workloads.SIMULATED), ["stepwise", "sorting", "histograms"]),
    )
