"""When each job is due. Setting a time again replaces it."""

import heapq
import time


class Timers:
    def __init__(self) -> None:
        self._due: dict[int, float] = {}
        self._heap: list[tuple[float, int]] = []

    def __contains__(self, job_id: int) -> bool:
        return job_id in self._due

    def set(self, job_id: int, seconds: float) -> None:
        self._due[job_id] = at = time.monotonic() + seconds
        heapq.heappush(self._heap, (at, job_id))
        if len(self._heap) > 2 * len(self._due):  # most entries have been replaced
            self._heap = sorted((at, each) for each, at in self._due.items())

    def pop(self) -> int | None:
        while self._heap and self._heap[0][0] <= time.monotonic():
            at, job_id = heapq.heappop(self._heap)
            if self._due.get(job_id) == at:
                del self._due[job_id]
                return job_id
        return None
