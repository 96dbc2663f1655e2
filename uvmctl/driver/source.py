"""Finds NVIDIA's source: a given tree, the installed driver's, or the distribution's package."""

import re
import shutil
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uvmctl import cache, progress, tools
from uvmctl.driver import apt, stock
from uvmctl.errors import UvmctlError
from uvmctl.resources import KMOD_BUILD

REFERENCE_BRANCH = 550
DEBIAN_SUITES = {535: "bookworm", 550: "trixie", 555: "experimental"}

_LIST_PATCHES = """
kernelver=$1; . "$0" >/dev/null
for i in "${!PATCH[@]}"; do
    if [[ $kernelver =~ ${PATCH_MATCH[i]:-.} ]]; then echo "${PATCH[i]}"; fi
done
"""


@dataclass(frozen=True)
class DriverSource:
    root: Path
    version: str

    @property
    def caveat(self) -> str | None:
        """What to tell the user of a release that the project has not run."""
        if self.version in tomllib.loads((KMOD_BUILD / "tested.toml").read_text())["releases"]:
            return None
        return (
            f"uvmctl has not been tested with driver {self.version}.\n"
            f"Try it first, with no risk to the GPU: uvmctl lab selftest --source {self.root}"
        )

    @cached_property
    def files(self) -> list[Path]:
        """What a build of nvidia-uvm reads, less anything that an earlier build left."""
        found = [path for path in sorted(self.root.iterdir()) if path.is_file()]
        found += cache.files_under(self.root / "common")
        found += cache.files_under(self.root / "nvidia-uvm")
        found.append(self.root / "nvidia/nvidia.Kbuild")
        wanted = re.compile(r"(?!.*\.mod\.c$).*\.(c|h|sh|mk|Kbuild)|Kbuild|Makefile")
        return [path for path in found if wanted.fullmatch(path.name)]

    @cached_property
    def digest(self) -> str:
        return cache.digest_files(self.root, self.files)

    @cached_property
    def outline(self) -> str:
        """The same for trees that differ only within C files, which can share a build folder."""
        scripts = [file for file in self.files if file.suffix not in (".c", ".h")]
        names = (str(file.relative_to(self.root)) for file in self.files)
        return cache.digest(cache.digest_files(self.root, scripts), *names)


def _read_tree(folder: Path) -> DriverSource | None:
    needed = ("Kbuild", "nvidia-uvm/nvidia-uvm.Kbuild", "nvidia/nvidia.Kbuild")
    for root in (folder / "kernel-open", folder):
        if all((root / name).is_file() for name in needed):
            kbuild = (root / "Kbuild").read_text(errors="replace")
            if match := re.search(r'NV_VERSION_STRING=\\"([\d.]+)\\"', kbuild):
                return DriverSource(root.resolve(), match[1])
    return None


def from_folder(folder: Path) -> DriverSource:
    source = _read_tree(folder)
    if source is None:
        raise UvmctlError(
            f"{folder} is not an NVIDIA driver tree. "
            "Give the folder that holds nvidia-uvm/ and nvidia/, or kernel-open/."
        )
    return source


def _trees_in(folder: Path) -> list[DriverSource]:
    return [tree for path in sorted(folder.glob("nvidia*")) if (tree := _read_tree(path))]


def of_release(version: str, root: Path = Path("/")) -> DriverSource:
    """The installed source of exactly that release."""
    trees = _trees_in(root / "usr/src")
    matching = [tree for tree in trees if tree.version == version]
    if not matching:
        others = ", ".join(sorted({tree.version for tree in trees}))
        branch = version.partition(".")[0]
        raise UvmctlError(
            f"The source of driver {version} is not under /usr/src"
            f"{f', which has only {others}' if others else ''}.\n"
            "Install it: nvidia-open-kernel-dkms on Debian, kmod-nvidia-open-dkms on RHEL, "
            f"nvidia-open-dkms on Arch, nvidia-kernel-source-{branch}-open on Ubuntu."
        )
    return max(matching, key=lambda tree: "open" in str(tree.root.relative_to(root.resolve())))


def installed(root: Path = Path("/")) -> DriverSource | None:
    """The source of the loaded driver, or with none loaded, of the only one installed."""
    if loaded := stock.loaded_version(root):
        return of_release(loaded, root)
    versions = sorted({tree.version for tree in _trees_in(root / "usr/src")})
    if len(versions) > 1:
        raise UvmctlError(f"Drivers {', '.join(versions)} are installed. Choose with --source.")
    return of_release(versions[0], root) if versions else None


def _distribution_patches(package: Path, kernel_release: str) -> list[Path]:
    """dkms.conf is a bash script."""
    listing = tools.run("bash", "-c", _LIST_PATCHES, package / "dkms.conf", kernel_release)
    return [package / "patches" / name for name in listing.splitlines()]


@contextmanager
def as_dkms_builds_it(source: DriverSource, kernel_release: str) -> Iterator[DriverSource]:
    """Distributions fix the driver for newer kernels with patches that only DKMS applies."""
    nested = source.root.name == "kernel-open" and (source.root.parent / "dkms.conf").exists()
    package = source.root.parent if nested else source.root
    has_patches = (package / "dkms.conf").exists() and (package / "patches").is_dir()
    if not (has_patches and (patches := _distribution_patches(package, kernel_release))):
        yield source
        return
    with tempfile.TemporaryDirectory(prefix="uvmctl-source-") as scratch:
        tree = shutil.copytree(package, Path(scratch, "tree"))
        for patch in patches:
            tools.run("patch", "--strip=1", "--batch", "--forward", "--input", patch, cwd=tree)
        yield from_folder(tree)


def unpack_package(branch: int, destination: Path) -> None:
    if apt.is_ubuntu():
        package, sources = f"nvidia-kernel-source-{branch}-open", None
    else:
        package = "nvidia-open-kernel-dkms"
        sources = apt.debian_sources(DEBIAN_SUITES[branch], "contrib")
    with apt.session(sources) as session:
        # Ubuntu's later versions of a branch can be empty packages that point to the next one.
        for version in session.versions(package):
            if version.startswith(f"{branch}.") and not _trees_in(destination / "usr/src"):
                session.unpack([f"{package}={version}"], destination)


def from_package(branch: int = REFERENCE_BRANCH) -> DriverSource:
    if branch not in DEBIAN_SUITES:
        known = ", ".join(map(str, DEBIAN_SUITES))
        raise UvmctlError(f"No package for driver {branch}. Choose {known}, or use --source.")

    def download(folder: Path) -> None:
        progress.announce(f"Downloading the source of NVIDIA driver {branch}")
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            unpack_package(branch, Path(scratch))
            trees = _trees_in(Path(scratch, "usr/src"))
            if not trees:
                raise UvmctlError(f"apt's mirrors no longer have driver {branch}. Use --source.")
            copy(trees[0], folder)

    return from_folder(cache.entry(f"source/{branch}", download))


def choose(folder: Path | None, branch: int | None) -> DriverSource | None:
    """What --source or --driver-version names, if either does."""
    if folder and branch:
        raise UvmctlError("--source and --driver-version both name a driver. Give only one.")
    if folder:
        return from_folder(folder)
    return None if branch is None else from_package(branch)


def copy(source: DriverSource, destination: Path) -> None:
    for file in source.files:
        target = destination / file.relative_to(source.root)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, target)
        target.chmod(target.stat().st_mode | 0o200)
