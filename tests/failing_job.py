"""In a module of its own, so that Ray's workers can import it."""

from distgnn import group
from distgnn.launch.job import Training


class FailingJob(Training):
    def work(self, seat):
        if group.rank() == 1:
            raise ZeroDivisionError("only on rank 1")
        return super().work(seat)
