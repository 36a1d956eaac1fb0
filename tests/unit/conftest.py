import os

from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=20)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))
