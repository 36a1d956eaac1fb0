"""The cases that every back end must pass, written against bridge/model/backend.py alone.

To hold a new back end to them, implement `cluster.Cluster` for it, as `slurm.py` does, and give
that to the cases from a fixture. tests/sim/test_contract.py does so for the fake Slurm, and
tests/e2e/test_contract.py for the real one. tests/e2e/test_flux_contract.py does so for Flux.
"""
