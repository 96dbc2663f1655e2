"""Unpacks packages from the host's own mirrors, signatures checked, without installing them."""

import platform
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from uvmctl import tools
from uvmctl.errors import UvmctlError

_DEBIAN_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


def is_ubuntu() -> bool:
    release = platform.freedesktop_os_release()
    return "ubuntu" in f"{release['ID']} {release.get('ID_LIKE', '')}".split()


def debian_sources(suite: str, component: str) -> str:
    """Source lines for another suite on the host's Debian mirrors."""
    # Other repositories in the list do no harm: Debian's keys have not signed them.
    targets = tools.run(
        "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI) $(RELEASE)"
    )
    suites = {platform.freedesktop_os_release().get("VERSION_CODENAME")}
    suites |= {"oldstable", "stable", "testing", "unstable", "sid"}
    pairs = (line.partition(" ") for line in targets.splitlines())
    mirrors = sorted({uri for uri, _, release in pairs if release in suites})
    if not mirrors:
        raise UvmctlError("apt knows no Debian mirror. Add one, or give a driver with --source.")
    return "".join(f"deb [signed-by={_DEBIAN_KEYRING}] {m} {suite} {component}\n" for m in mirrors)


class Apt:
    """apt with package lists of its own, so that it needs no root and changes nothing."""

    def __init__(self, folder: Path, sources: str | None) -> None:
        for name in ("lists/partial", "archives/partial", "none"):
            (folder / name).mkdir(parents=True)
        self._folder = folder
        self._options = [f"-oDir::State::Lists={folder}/lists", f"-oDir::Cache={folder}"]
        self._options += ["-oAcquire::Languages=none", "-oAPT::Sandbox::User=root"]
        if sources:
            (folder / "sources.list").write_text(sources)
            self._options += [f"-oDir::Etc::SourceList={folder}/sources.list"]
            self._options += [f"-oDir::Etc::SourceParts={folder}/none"]
        # One dead repository must not stop us. Its complaint is shown if a package is missing.
        self._update_log = tools.attempt("apt-get", *self._options, "update").stderr

    def versions(self, package: str) -> list[str]:
        """Newest first."""
        table = tools.run("apt-cache", *self._options, "madison", package)
        found = [line.split("|")[1].strip() for line in table.splitlines()]
        if not found:
            raise UvmctlError(
                f"apt cannot find {package}. Check the name, the network and apt's sources.",
                log=self._update_log,
            )
        return found

    def dependencies(self, package: str) -> list[str]:
        self.versions(package)
        listing = tools.run("apt-cache", *self._options, "depends", "--important", package)
        return re.findall(r"Depends: ([\w.+-]+)$", listing, re.MULTILINE)

    def unpack(self, packages: list[str], destination: Path) -> None:
        tools.run("apt-get", *self._options, "download", *packages, cwd=self._folder)
        for archive in self._folder.glob("*.deb"):
            tools.run("dpkg-deb", "--extract", archive, destination)
            archive.unlink()


@contextmanager
def session(sources: str | None = None) -> Iterator[Apt]:
    """With no `sources`, the host's own."""
    with tempfile.TemporaryDirectory(prefix="uvmctl-apt-") as folder:
        yield Apt(Path(folder), sources)
