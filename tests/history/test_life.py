"""One repository's life, told through the command line's own stages."""

from support.history import USUAL, A, B, C, D, Fails, labels, told

KERNELS = {f"tests/test_kernels.py::test_kernel[{size}]": 1.0 for size in range(30)}
NEW, ON_BASE, FLAKY = {"new", "blocks"}, {"on-base", "blocks"}, {"flaky"}


def test_every_label_over_a_repositorys_life(life):
    def land(changes=None, **options):
        return life.land({**KERNELS, **(changes or {})}, **options)

    def propose(changes, **options):
        return life.propose({**KERNELS, **changes}, **options)

    life.commit()
    first = propose({A: Fails()})
    assert labels(first) == {A: {"blocks"}}
    assert "No baseline" in told(first)

    land()
    good = land()
    life.branch("release/2.9")
    land({D: Fails("old_kernel")})
    life.switch("main")
    assert labels(propose({A: Fails()})) == {A: NEW}

    # Main goes red, under a newer torch.
    bad = life.commit()
    results = life.run({**KERNELS, A: Fails()}, torch="2.10")
    red = life.report(results)
    assert labels(red) == {A: NEW}
    assert (red.history.tests[0].first_bad, red.history.tests[0].last_good) == (bad, good)
    assert [(c.name, c.before, c.after, c.since) for c in red.history.versions] == [
        ("torch", "2.9", "2.10", good)
    ]
    life.add(results)
    assert labels(life.report(results)) == {A: NEW}
    land({A: Fails()}, torch="2.10")

    on_red = propose({A: Fails(), B: Fails()}, torch="2.10")
    assert labels(on_red) == {A: ON_BASE, B: NEW}
    assert f"First bad commit: {bad[:10]}; last good: {good[:10]}" in told(on_red)
    assert [past.outcome for past in on_red.history.tests[0].recent] == [
        "failed",
        "failed",
        "passed",
        "passed",
    ]
    assert labels(propose({A: Fails("otherwise")})) == {A: NEW}
    assert labels(propose({A: Fails()}, onto=good)) == {A: NEW}
    assert labels(propose({A: Fails()}, target="sm90")) == {A: {"blocks"}}

    # A cherry-pick is compared with its own branch, whether or not that is named.
    for base in ("release/2.9", "origin/release/2.9", None):
        picked = propose({A: Fails(), D: Fails("old_kernel")}, onto="release/2.9", base=base)
        assert labels(picked) == {A: NEW, D: ON_BASE}
    assert labels(propose({D: Fails("old_kernel")})) == {D: NEW}

    # Failing and then being fixed is not being flaky.
    land()
    assert labels(propose({A: Fails()})) == {A: NEW}

    land({C: Fails("racy")})
    life.add(life.run(KERNELS))
    land()
    flaky = propose({C: Fails("racy")})
    assert (labels(flaky), flaky.verdict) == ({C: NEW}, "test")
    assert flaky.history.tests[0].flaky_rate == 1 / 8
    assert "1 of 8 runs, 12%" in told(flaky)
    assert labels(propose({C: Fails("otherwise")})) == {C: NEW}
    assert labels(propose({C: Fails("racy", then_passes=True)})) == {C: FLAKY}
    assert labels(propose({C: Fails("racy")}, onto="release/2.9")) == {C: NEW}

    # One GPU fails whatever lands on it, and the retry passes on another.
    gpus = ("g0", "g1", "g2", "g3")
    for test in (A, B, D, B):
        land({test: Fails("garbage", then_passes=True, gpu="g2")}, node="n2", gpus=gpus)
    overview = life.overview()
    assert [(suspect["node"], suspect["gpu"]) for suspect in overview["suspects"]] == [("n2", "g2")]
    assert [test["test"] for test in overview["flaky"]] == [C]
    on_it = propose({B: Fails("garbage", gpu="g2")}, node="n2", gpus=gpus)
    assert labels(on_it) == {B: {*NEW, "suspect-machine"}}
    assert "GPU g2 of n2" in told(on_it)
    assert labels(propose({B: Fails("garbage", gpu="g1")}, node="n2", gpus=gpus)) == {B: NEW}

    skips = propose(dict.fromkeys(KERNELS, "skipped"))
    assert [(f.verdict, f.cause, len(f.tests)) for f in skips.findings] == [("test", "regression", 30)]
    assert (skips.verdict, skips.jobs[0].verdict, skips.counts.error) == ("test", "test", 1)
    few = propose({A: "skipped", B: None})
    assert (few.verdict, few.history.lost_tests[0].skipped, few.history.lost_tests[0].gone) == (
        "passed",
        (A,),
        (B,),
    )
    assert propose(dict.fromkeys(USUAL, 1.0)).findings == ()
