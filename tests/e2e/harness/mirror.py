"""The SlurmJobs of one namespace, as its users see them."""

from tests.e2e.harness.kube import MANIFESTS
from tests.e2e.harness.waiting import until

CRD = "slurmjobs.slurm-bridge.internal"


class SlurmJobs:
    def __init__(self, kube, namespace):
        self._kube = kube
        self.path = f"/apis/slurm-bridge.internal/v1/namespaces/{namespace}/slurmjobs"

    @staticmethod
    def install(kube):
        """The CRD stays. No bridge looks at it unless its test sets `mirrorJobs`."""
        kube.kubectl("apply", "--filename", str(MANIFESTS / "crds"))
        kube.kubectl("wait", "--for=condition=Established", f"crd/{CRD}")

    def all(self):
        return {
            each["metadata"]["name"]: each for each in self._kube.call("GET", self.path)["items"]
        }

    def get(self, name):
        return self._kube.call("GET", f"{self.path}/{name}")

    def shows(self, name, **fields):
        """Wait until the object's status has these values, and return it."""
        __tracebackhide__ = True
        seen = [None]

        def status():
            seen[0] = (self.get(name) or {}).get("status")
            return seen[0] and fields.items() <= seen[0].items()

        try:
            until(status, 60)
        except AssertionError:
            raise AssertionError(f"{name} does not show {fields}: {seen[0]}") from None
        return seen[0]
