"""PostgreSQL's source: fetched through apt, or given as a tarball or a folder."""

import hashlib
import platform
import re
import shutil
import tempfile
from pathlib import Path

from tooling.shell import ToolError, cached, output, say


def source_entries(unstable: bool) -> list[str]:
    """Derive `deb-src` lines from the machine's own apt sources, whose lists may never have been fetched."""
    codename = platform.freedesktop_os_release().get("VERSION_CODENAME")
    fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
    entries = set()
    for line in output("apt-get", "indextargets", "--no-release-info", "--format", fields).splitlines():
        uri, suite, *component = line.split()
        if component != ["main"]:
            continue
        if unstable and suite in (codename, "stable"):
            entries.add(f"deb-src {uri} sid main")
        elif not unstable and suite.split("-")[0] in (codename, "stable"):
            entries.add(f"deb-src {uri} {suite} main")
    if not entries:
        raise ToolError("apt names no archive of this distribution. Give a source with --source TARBALL.")
    return sorted(entries)


def download(major: int, unstable: bool, scratch: Path) -> Path:
    """Fetch the upstream tarball, with apt's state in `scratch`: this needs no root and changes nothing."""
    (scratch / "lists/partial").mkdir(parents=True)
    (scratch / "parts").mkdir()
    (scratch / "sources.list").write_text("\n".join(source_entries(unstable)) + "\n")
    # The machine's own after-update commands would act on its own apt cache.
    (scratch / "apt.conf").write_text("#clear APT::Update;\n")
    private = [
        f"--config-file={scratch}/apt.conf",
        f"-oDir::Etc::SourceList={scratch}/sources.list",
        f"-oDir::Etc::SourceParts={scratch}/parts",
        f"-oDir::State::Lists={scratch}/lists",
        f"-oDir::Cache={scratch}",
    ]
    package = f"postgresql-{major}"
    failure = f"apt offers no source of {package}"
    try:
        output("apt-get", *private, "update")
    except ToolError as error:
        # A third party's archive may be among them, and its failure matters only if no other has the source.
        failure = str(error)
    offers = output("apt-cache", *private, "madison", package).splitlines()
    versions = {line.split("|")[1].strip() for line in offers if line.endswith("Sources")}

    # A mirror may list a version whose files it does not hold, so an older one is the next best.
    for version in sorted(versions, key=numbers_in, reverse=True):
        try:
            output("apt-get", *private, "source", "--download-only", f"{package}={version}", cwd=scratch)
        except ToolError as error:
            say(f"the source of {package} {version} cannot be fetched")
            failure = str(error)
            continue
        upstream = version.split("-")[0]
        return next(path for path in scratch.glob(f"*_{upstream}.orig.tar.*") if path.suffix != ".asc")
    raise ToolError(f"{failure}\nGive a source with --source TARBALL.")


def numbers_in(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def tarball(major: int, unstable: bool = False) -> Path:
    """Return the distribution's source of a major version, or that of Debian unstable."""

    def fill(folder: Path) -> None:
        if not shutil.which("apt-get"):
            raise ToolError("there is no apt to fetch PostgreSQL's source. Give one with --source TARBALL.")
        say(f"fetching the source of PostgreSQL {major}")
        with tempfile.TemporaryDirectory() as scratch:
            fetched = download(major, unstable, Path(scratch))
            folder.mkdir()
            shutil.move(fetched, folder)

    return next(cached(f"source-{major}", fill).glob("*.tar.*"))


def fingerprint(source: Path) -> str:
    """Identify a given source: a tarball by its bytes, a folder by its files' names, sizes and times."""
    if source.is_file():
        return hashlib.sha256(source.read_bytes()).hexdigest()
    if not (source / "configure").is_file():
        raise ToolError(f"{source} is neither a tarball nor the top folder of PostgreSQL's source.")
    digest = hashlib.sha256()
    for path in sorted(source.rglob("*")):
        name = path.relative_to(source)
        if name.parts[0] != ".git" and path.is_file():
            status = path.stat()
            digest.update(f"{name} {status.st_size} {status.st_mtime_ns}\n".encode())
    return digest.hexdigest()


def unpack(source: Path, tree: Path) -> None:
    """Make a private tree from a tarball or a folder, which stays as it is."""
    if source.is_dir():
        shutil.copytree(source, tree, symlinks=True, ignore=shutil.ignore_patterns(".git", "*.o"))
    else:
        tree.mkdir()
        output("tar", "-xf", source, "-C", tree, "--strip-components=1", "--no-same-owner")
