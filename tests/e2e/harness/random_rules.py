"""Seeded random nodes, pods and scheduling rules."""

HOSTNAME = "kubernetes.io/hostname"
KEYS = ("zone", "zone", "rack", HOSTNAME)
TAINTS = ("t", "u")  # each is on one node
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def some(rng, **choices):
    """Each key gets one of its values, and is left out if that is None."""
    return {
        key: value for key, values in choices.items() if (value := rng.choice(values)) is not None
    }


def node_labels(rng):
    return some(rng, zone=[*"aabbc", None], rack=[*"xyz", None], disk=["ssd", "ssd", None])


def pod_labels(rng):
    return some(rng, app=[*"ppq", None], rev=["1", "2", None])


def label_selector(rng):
    app = rng.choice("ppq")
    expressions = [
        {"key": "app", "operator": "NotIn", "values": [app]},
        {"key": "app", "operator": "Exists"},
    ]
    plain = [{"matchLabels": {"app": app}}] * 6
    return rng.choice([*plain, *({"matchExpressions": [each]} for each in expressions), {}, None])


def pod_term(rng, namespaces):
    term = some(
        rng,
        topologyKey=KEYS,
        labelSelector=[label_selector(rng)],
        namespaces=[None] * 4 + [[rng.choice(namespaces)]],
        namespaceSelector=[None] * 4 + [{}, {"matchLabels": {"tier": rng.choice("12")}}],
    )
    if term.get("labelSelector") and rng.random() < 0.25:
        term[rng.choice(["matchLabelKeys", "mismatchLabelKeys"])] = ["rev"]
    return term


def spread_constraint(rng, key):
    constraint = some(
        rng,
        labelSelector=[label_selector(rng)],
        maxSkew=[1, 1, 2],
        minDomains=[None, None, None, 3, 4],
        nodeAffinityPolicy=[None, None, "Ignore"],
        nodeTaintsPolicy=[None, "Honor"],
    )
    if constraint.get("labelSelector") and rng.random() < 0.25:
        constraint["matchLabelKeys"] = ["rev"]
    return {**constraint, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}


def anti_affinity(rng, namespaces):
    return {"podAntiAffinity": {REQUIRED: [pod_term(rng, namespaces)]}}


def rules(rng, namespaces):
    """The scheduling fields of a pod's spec."""
    affinity = anti_affinity(rng, namespaces) if rng.random() < 0.3 else {}
    if rng.random() < 0.35:
        terms = [pod_term(rng, namespaces) for _ in range(rng.choice([1, 1, 2]))]
        affinity["podAffinity"] = {REQUIRED: terms}
    if rng.random() < 0.2:
        term = {"matchExpressions": [{"key": "zone", "operator": "NotIn", "values": ["c"]}]}
        affinity["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": [term]}}
    keys = sorted({rng.choice(KEYS) for _ in range(rng.choice([0, 1, 1, 2]))})
    return {
        "affinity": affinity,
        "topologySpreadConstraints": [spread_constraint(rng, key) for key in keys],
        "tolerations": [{"key": key, "operator": "Exists"} for key in TAINTS if rng.random() < 0.6],
        **some(rng, nodeSelector=[None, None, None, {"disk": "ssd"}]),
    }
