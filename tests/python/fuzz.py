"""How many examples Hypothesis draws: the same few on every run, or as many new ones as FUZZ_EXAMPLES says."""

import os

from hypothesis import HealthCheck, Phase, settings

examples = os.environ.get("FUZZ_EXAMPLES")
fuzz = settings(
    max_examples=int(examples or 60),
    derandomize=examples is None,
    deadline=None,
    # Shrinking so many draws takes minutes.
    phases=[Phase.generate],
    print_blob=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
