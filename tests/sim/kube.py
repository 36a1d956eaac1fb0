"""The part of the Kubernetes API that the bridge uses, in memory.

contract.py checks that it behaves like the real API server.
"""

import asyncio
import json
import time

from bridge.k8s.api import status_error
from bridge.model.text import timestamp

FIELDS = {
    "spec.schedulerName": lambda pod: pod["spec"].get("schedulerName", ""),
    "spec.nodeName": lambda pod: pod["spec"].get("nodeName", ""),
    "status.phase": lambda pod: pod["status"]["phase"],
}


def copy(value):
    return value and json.loads(json.dumps(value))


def refuse(code, message):
    return status_error(code, {"kind": "Status", "message": message})


def merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif key == "conditions":
            by_type = {each["type"]: each for each in target.get(key, [])}
            for each in value:
                by_type[each["type"]] = {**by_type.get(each["type"], {}), **each}
            target[key] = [each for each in by_type.values() if "$patch" not in each]
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


def apply(target, operations):
    """JSON Patch, as far as `add` and `replace`."""
    for each in operations:
        *steps, last = each["path"].split("/")[1:]
        parent = target
        for step in steps:
            if (parent := parent.get(step)) is None:
                raise refuse(422, f"there is no {step}")
        if last == "-":
            parent.append(each["value"])
        else:
            parent[last] = each["value"]


def selected(item, selector):
    for term in filter(None, selector.split(",")):
        field, _, value = term.partition("=")
        if (FIELDS[field.rstrip("!")](item) == value) == field.endswith("!"):
            return False
    return True


class Kube:
    def __init__(self):
        self.objects = {}  # by kind and name, so names must differ between namespaces
        self.history = []  # (kind, before, after); an entry's position is its version
        self.oldest = 0  # a watch from before this has expired
        self.listeners = []
        self._new_leader, self.first_listed_at = False, 0
        self._changed = {}  # an event, by kind

    def all(self, kind):
        return [item for (each, _), item in self.objects.items() if each == kind]

    def put(self, kind, name, item):
        before = self.objects.pop((kind, name), None)
        last = copy(item or before)
        last["metadata"]["resourceVersion"] = str(len(self.history) + 1)
        if item:
            self.objects[kind, name] = last
        self.history.append((kind, before, last, item is None))
        if changed := self._changed.pop(kind, None):
            changed.set()
        for listener in self.listeners:
            listener(kind, before, last if item else None)
        return last

    def create(self, kind, item):
        name = item["metadata"]["name"]
        if (kind, name) in self.objects:
            raise refuse(409, "already exists")
        made = copy({"status": {"phase": "Pending"}, **item})
        made["metadata"] = {
            "namespace": "ns",
            **made["metadata"],
            "uid": f"uid-{len(self.history)}",
        }
        return self.put(kind, name, made)

    def _current(self, kind, name, expected):
        if (item := self.objects.get((kind, name))) is None:
            raise refuse(404, "not found")
        for key, code in (("resourceVersion", 409), ("uid", 409)):
            if expected.get(key, item["metadata"][key]) != item["metadata"][key]:
                raise refuse(code, f"the {key} differs")
        return copy(item)

    def patch(self, kind, name, patch):
        if isinstance(patch, list):
            apply(item := self._current(kind, name, {}), patch)
            self._current(kind, name, item["metadata"])
        else:
            merge(item := self._current(kind, name, patch.get("metadata", {})), patch)
        return item if item == self.objects[kind, name] else self.put(kind, name, item)

    def bind(self, name, binding, *, dry_run):
        pod = self._current("pods", name, binding["metadata"])
        if pod["spec"].get("nodeName") or "deletionTimestamp" in pod["metadata"]:
            raise refuse(409, "already assigned, or being deleted")
        change = {
            "metadata": {"annotations": binding["metadata"].get("annotations", {})},
            "spec": {"nodeName": binding["target"]["name"]},
            "status": {"conditions": [{"type": "PodScheduled", "status": "True"}]},
        }
        return {} if dry_run else self.patch("pods", name, change)

    def delete(self, name, options):
        pod = self._current("pods", name, options.get("preconditions", {}))
        grace = options.get("gracePeriodSeconds", pod["spec"]["terminationGracePeriodSeconds"])
        if (
            not grace
            or not pod["spec"].get("nodeName")
            or pod["status"]["phase"] in ("Succeeded", "Failed")
        ):
            return self.put("pods", name, None)
        mark = {
            "deletionTimestamp": timestamp(time.time() + grace),
            "deletionGracePeriodSeconds": grace,
        }
        return (
            pod
            if "deletionTimestamp" in pod["metadata"]
            else self.patch("pods", name, {"metadata": mark})
        )

    @staticmethod
    def _route(path):
        parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
        parts = parts[2:] if parts[0] == "namespaces" and len(parts) > 2 else parts
        return (*parts, "", "")[:3]

    def _list(self, kind, selector):
        if self._new_leader and selector.endswith("Name=slurm-bridge"):
            self._new_leader, self.first_listed_at = False, time.time()
        items = [each for each in self.all(kind) if selected(each, selector)]
        return {"metadata": {"resourceVersion": str(len(self.history))}, "items": items}

    def handle(self, method, path, body, query):
        if path.count("/") == 2:  # the discovery of a group; there is no CRD
            raise refuse(404, "not found")
        kind, name, part = self._route(path)
        match method, kind, bool(name), part:
            case "GET", "namespaces", True, _:  # each new leader begins with this
                self._new_leader = True
                return {"metadata": {"uid": "cluster"}}
            case "GET", _, False, _:
                return self._list(kind, query.get("fieldSelector", ""))
            case "GET", _, True, _:
                return self._current(kind, name, {})
            case "POST", "events", _, _:
                return {}
            case "POST", "pods", True, "binding":
                return self.bind(name, body, dry_run="dryRun" in query)
            case "POST", _, False, _:
                return self.create(kind, body)
            case "PATCH", _, True, _:
                return self.patch(kind, name, body)
            case "DELETE", "pods", True, _:
                return self.delete(name, body or {})
        raise NotImplementedError(f"{method} {path}")

    async def watch(self, path, query):
        kind, at = self._route(path)[0], int(query["resourceVersion"])
        selector = query.get("fieldSelector", "")
        if at < self.oldest:
            yield {"type": "ERROR", "object": {"kind": "Status", "code": 410}}
        while True:
            while at < len(self.history):
                each, before, last, deleted = self.history[at]
                at += 1
                if each == kind:
                    was = before is not None and selected(before, selector)
                    if not deleted and selected(last, selector):
                        yield {"type": "MODIFIED" if was else "ADDED", "object": last}
                    elif was:
                        yield {"type": "DELETED", "object": last}
            await self._changed.setdefault(kind, asyncio.Event()).wait()
