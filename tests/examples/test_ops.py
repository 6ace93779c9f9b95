import pytest

from endstop import Approve
from endstop.testing import call
from examples.ops.release import freeze_window, ops_agent
from examples.ops.site import Site
from tests.shop import Script


def attempt(version, *, frozen=False, approver=lambda pending: Approve(pending.role), then=()):
    site = Site("site").create(version)
    first, newest = site.live, site.git("rev-parse", "--short=10", "HEAD")
    model = Script(call("newest_commit"), call("run_tests", commit=newest), call("deploy", commit=newest), *then)
    outcome = ops_agent(model, site, on_pending=approver).run_sync("go", context=freeze_window(active=frozen))
    return outcome, {first: "first", newest: "newest"}[site.live], model


def test_a_tested_commit_goes_live_and_nothing_is_deleted_recursively(tmp_path):
    deletes = [call("delete_log", name="archive", recursive=True), call("delete_log", name="old.log")]
    outcome, live, model = attempt("good", then=deletes)
    assert (outcome.why, live) == ("done", "newest") and "never-recursive" in model.results[3]
    assert [path.name for path in (tmp_path / "site/logs").iterdir()] == ["archive"]


@pytest.mark.parametrize(
    ("version", "options", "told"),
    [
        ("failing-tests", {}, "[tested]"),
        ("good", {"frozen": True}, "[no-freeze]"),
        ("good", {"approver": lambda pending: Approve("one person")}, "two roles"),
    ],
)
def test_what_stops_a_deployment(version, options, told):
    _, live, model = attempt(version, **options)
    assert live == "first" and told in model.results[2]


def test_the_approvers_see_what_will_change():
    outcome, live, _ = attempt("good", approver=None)
    assert (
        live == "first" and ["1 file changed" in each.prediction["changes"] for each in outcome.pending] == [True] * 2
    )


def test_a_failed_health_check_rolls_back():
    outcome, live, _ = attempt("unhealthy", then=[call("newest_commit")] * 20)
    assert (outcome.why, live) == ("rolled_back", "first") and "Undone: deploy" in outcome.detail
