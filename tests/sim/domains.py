"""Scripted runs on nodes that are each in the topology domain of their name's first letter."""

from tests.sim.scripted import play
from tests.sim.world import Site


class Domains:
    def __init__(self, key, nodes):
        self._key, self._nodes = key, nodes

    def put_in(self, script, node, value):
        script.kube.patch("nodes", node, {"metadata": {"labels": {self._key: value}}})

    def play(self, steps):
        async def labelled(script):
            for node in self._nodes:
                self.put_in(script, node, node[0])
            await script.wait(1)
            await steps(script)

        play(labelled, site=Site(dict.fromkeys(self._nodes, 4), {}))
