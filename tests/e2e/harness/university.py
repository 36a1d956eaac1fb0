"""The university site on the shared lab, for one test. CONTRIBUTING.md describes it."""

from functools import cached_property

import pytest

from lab.university import University
from tests.e2e.harness.kube import Pods


class OtherPods(Pods):
    """Makes pods in a second namespace, for the same scheduler as `first`."""

    def __init__(self, first, namespace):
        super().__init__(first.kube, namespace, first.image)
        self._scheduler = first.namespace

    def manifest(self, *args, **options):
        return super().manifest(*args, **{"schedulerName": self._scheduler, **options})


class UniversitySite(University):
    def __init__(self, lab, pods):
        super().__init__(lab, f"{pods.namespace}-")
        self.physics_pods = pods
        self.tenants = {
            pods.namespace: self.tenant("physics"),
            self.biology: self.tenant("biology"),
        }

    @cached_property
    def biology_pods(self):
        """Its namespace has the name of the group's account."""
        return OtherPods(self.physics_pods, self.biology)

    def remove(self):
        if "biology_pods" in vars(self):
            self.biology_pods.remove_all()
        super().remove()


@pytest.fixture
def university(lab, pods, bridge):
    """`pods` is the namespace of physics. The bridge has the tenants, and is not started yet."""
    site = UniversitySite(lab, pods)
    bridge.settings["tenants"] = site.tenants
    try:
        site.add()
        bridge.write_config()  # `admin` may have written it already
        yield site
    finally:
        bridge.kill()
        site.remove()
