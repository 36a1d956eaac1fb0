from tests.e2e.harness.waiting import until


def test_spark_submit_runs_a_driver_and_two_executors(site, bridge):
    site.load("spark")

    site.apply("spark")

    site.succeeded("submit")
    [driver] = site.succeeded("pi-driver")
    assert "Pi is roughly 3.1" in site.logs(driver)
    placements = site.placements("pi-driver", 1) + site.placements("pi-exec", 2)
    assert len({each.job_id for each in placements}) == 3
    until(lambda: not site.queue(), 120)
