"""A real git repository, a folder that its commits are deployed to, and the tools that work on the two."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from endstop import Resolve, ToolCall, ToolContext, ToolError, tool

SERVICE = "def price(items):\n    return {price}\n\n\nif __name__ == '__main__':\n    {start}\n"
TEST = "from service import price\n\nassert price([2, 3]) == 5\n"
VERSIONS = {
    "good": SERVICE.format(price="sum(items)", start="print('ok')"),
    "failing-tests": SERVICE.format(price="len(items)", start="print('ok')"),
    "unhealthy": SERVICE.format(price="sum(items)", start="open('settings.ini')"),
}


class Site:
    """`folder/repo` is the repository, and `folder/live` is a link to the release that is being served."""

    def __init__(self, folder):
        self.folder = Path(folder).resolve()

    def create(self, version):
        """A first commit that is live, and then one more, of the given version."""
        for part in ("repo", "releases", "logs/archive"):
            (self.folder / part).mkdir(parents=True)
        (self.folder / "logs/old.log").write_text("started\n")
        self.git("init", "--quiet")
        self.switch(self.commit(VERSIONS["good"] + "# first\n", "Add the service"))
        self.commit(VERSIONS[version], "Change the service")
        return self

    def commit(self, source, message):
        (self.folder / "repo/service.py").write_text(source)
        (self.folder / "repo/test_service.py").write_text(TEST)
        self.git("add", "--all")
        self.git("-c", "user.name=example", "-c", "user.email=", "commit", "--quiet", "--no-gpg-sign", "-m", message)
        return self.git("rev-parse", "--short=10", "HEAD")

    def git(self, *words):
        done = subprocess.run(["git", *words], cwd=self.folder / "repo", capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def export(self, commit, target):
        archive = self.folder / "releases" / f"{Path(target).name}.tar"
        self.git("archive", f"--output={archive}", "--end-of-options", commit)
        shutil.unpack_archive(archive, target)
        archive.unlink()

    def switch(self, commit):
        """One rename, so the site is always wholly on one release."""
        self.export(commit, self.folder / "releases" / commit)
        (link := self.folder / "next").unlink(missing_ok=True)
        link.symlink_to(Path("releases", commit))
        os.replace(link, self.folder / "live")

    @property
    def live(self):
        return (self.folder / "live").resolve().name


def succeeds(script):
    return subprocess.run([sys.executable, "-B", script.name], cwd=script.parent, capture_output=True).returncode == 0


@tool(effect="read")
def newest_commit(context: ToolContext) -> str:
    """Find the newest commit."""
    return context.deps.git("rev-parse", "--short=10", "HEAD")


@tool(effect="read", timeout=120)
def run_tests(commit: str, context: ToolContext) -> dict:
    """Run the tests of a commit."""
    with tempfile.TemporaryDirectory() as folder:
        context.deps.export(commit, folder)
        return {"commit": commit, "passed": succeeds(Path(folder, "test_service.py"))}


def preview(commit: str, context: ToolContext) -> dict:
    site = context.deps
    return {
        "commit": commit,
        "replaced": site.live,
        "changes": site.git("diff", "--shortstat", site.live, commit, "--"),
    }


@tool(simulate=preview, compensate=lambda result, commit: ToolCall("roll_back", {"commit": result["replaced"]}))
def deploy(commit: str, context: ToolContext) -> dict:
    """Deploy a commit whose tests have passed."""
    report = preview(commit, context)
    context.deps.switch(commit)
    return report


@tool(effect="read", timeout=30)
def is_healthy(context: ToolContext) -> bool:
    """Check that the live service starts."""
    return succeeds(context.deps.folder / "live/service.py")


def is_live(commit: str, context: ToolContext) -> Resolve:
    return Resolve(done=context.deps.live == commit, result="rolled back")


@tool(reconcile=is_live)
def roll_back(commit: str, context: ToolContext) -> str:
    """Go back to the commit that a deployment replaced."""
    context.deps.switch(commit)
    return "rolled back"


@tool
def delete_log(name: str, context: ToolContext, recursive: bool = False) -> str:
    """Delete something in the folder of logs."""
    logs = context.deps.folder / "logs"
    if name not in os.listdir(logs) or (logs / name).is_dir() != recursive:
        raise ToolError(
            f"There is no such {'folder' if recursive else 'file'}. The logs are: {sorted(os.listdir(logs))}"
        )
    shutil.rmtree(logs / name) if recursive else (logs / name).unlink()
    return "deleted"


TOOLS = [newest_commit, run_tests, deploy, is_healthy, roll_back, delete_log]
