"""In a module of its own, so that Ray's workers can import it."""

from distgnn.launch.job import Job
from distgnn.training import group


class FailingJob(Job):
    def work(self):
        if group.rank() == 1:
            raise ZeroDivisionError("only on rank 1")
        return super().work()
