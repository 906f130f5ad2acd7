"""Digest the code behind a method or a noise type, so that runs made with different code count as different runs."""

import inspect
import json
import os
import secrets
import sys
import textwrap
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from noisyprompt._internal.file_metadata_cache import get_entries, put_entries
from noisyprompt._internal.hashing import compute_content_digest, compute_digest
from noisyprompt.config.methods import Method
from noisyprompt.noise.synthetic import NoiseType
from noisyprompt.plugins.syntax_tree import SourceSummary, summarize_source

# Stored in `run.json` and `result.json` in place of a plugin's digest. Do not reword it.
BUILT_IN_DIGEST = "built in"
_PACKAGE_NAME = "noisyprompt"
_PACKAGE_IMPORT_ROOT = str(Path(__file__).parents[2])
_INSTALL_DIRECTORY_NAMES = ("site-packages", "dist-packages")
# These modules only store, read, validate and report. Their outputs, a run's config and data, are recorded by value.
_UNDIGESTED_MODULES = {
    "": "api auditing catalog config correction plugins readers review runs",
    "_internal.": "cache_directory checkpoint_reader errors file_metadata_cache files hashing locks malloc_tuning "
    "parallel process_pool progress restricted_pickle version",
    "encoders.": "shards store",
    "training.": "evaluation_tables label_tables meter tensorboard_writer",
}
_UNDIGESTED_PREFIXES = tuple(
    f"{_PACKAGE_NAME}.{package}{name}." for package, names in _UNDIGESTED_MODULES.items() for name in names.split()
)
# The noise registry imports these modules by name, so no `import` statement refers to them.
_DYNAMIC_IMPORTS = ("noisyprompt.noise.instance_dependent",)
# Increment this version whenever the output of `summarize_source` changes.
_CACHE_KEY_PREFIX = b"source summary 2 "


class _SourceFile(NamedTuple):
    """The file `path` of the module `name`, which was found in the directory `import_root`."""

    name: str
    path: str
    import_root: str

    @property
    def is_built_in(self) -> bool:
        return self.name.partition(".")[0] == _PACKAGE_NAME


class _Snapshot(NamedTuple):
    """A file's `digest` and `imported_files`, as of the import `module_identity`: the module and its spec."""

    cache_key: bytes
    digest: str
    imported_files: frozenset[_SourceFile]
    module_identity: tuple[object, object] | None


_snapshots: dict[_SourceFile, _Snapshot] = {}


def compute_code_digest(entry: Method | NoiseType) -> str:
    """Return the digest of the user's code behind the registry `entry`, or `BUILT_IN_DIGEST` if there is none.

    The digest covers the modules that register `entry` and define its parts, and the user's modules that they import.
    """
    files = {name: _locate_module(name) for name in _get_module_names(entry) if _is_user_module(name)}
    digests = list(_digest_import_closure(filter(None, files.values()), includes_built_in=False).values())
    for name in (name for name, file in files.items() if file is None):
        digests += [_digest_definition(part) for part in _get_parts(entry) if _get_module_name(part) == name]
    return compute_digest(sorted(digests)).hex() if digests else BUILT_IN_DIGEST


def compute_package_digest(method: Method) -> str:
    """Return the digest of the built-in code that `method` runs: its built-in parts, and what any part imports."""
    roots = filter(None, map(_locate_module, (*_get_module_names(method), *_DYNAMIC_IMPORTS)))
    digests = _digest_import_closure(roots, includes_built_in=True)
    # The registry is not digested, so that a new method changes no other method's digest.
    part_names = [part for part in (method.model, method.denoiser, method.loss, method.run) if isinstance(part, str)]
    return compute_digest(part_names, sorted(digest for file, digest in digests.items() if file.is_built_in)).hex()


def _get_parts(entry: Method | NoiseType) -> list[object]:
    parts = [entry.draw] if isinstance(entry, NoiseType) else [entry.model, entry.denoiser, entry.loss, entry.run]
    return [part for part in (*parts, entry.options) if part]


def _get_module_names(entry: Method | NoiseType) -> set[str]:
    return {entry.added_by, *map(_get_module_name, _get_parts(entry))}


def _get_module_name(part: object) -> str:
    return part.partition(":")[0] if isinstance(part, str) else getattr(part, "__module__", None) or "builtins"


def _is_user_module(name: str) -> bool:
    top_level_name = name.partition(".")[0]
    return top_level_name != _PACKAGE_NAME and top_level_name not in sys.stdlib_module_names


@cache
def _is_digested(name: str) -> bool:
    """Return whether the module `name` can affect a result."""
    is_submodule = name.startswith(f"{_PACKAGE_NAME}.")
    return _is_user_module(name) or (is_submodule and not f"{name}.".startswith(_UNDIGESTED_PREFIXES))


def _locate_module(name: str) -> _SourceFile | None:
    """Return the source file of the module `name`. None if it is not digested, or has no file, as in a notebook."""
    if not _is_user_module(name):
        return _find_source_file(name, _PACKAGE_IMPORT_ROOT)
    if name in sys.modules:
        origin, spec = getattr(sys.modules[name], "__file__", None), sys.modules[name].__spec__
    else:
        spec = find_spec(name)
        origin = spec.origin if spec else None
    if not origin or not origin.endswith(".py") or not Path(origin).is_file():
        return None
    path = Path(origin).absolute()
    package_depth = len(spec.parent.split(".")) if spec and spec.parent else 0
    return _SourceFile(name, str(path), str(path.parents[package_depth]))


def _find_source_file(name: str, import_root: str) -> _SourceFile | None:
    stem = os.path.join(import_root, *name.split("."))
    candidates = (os.path.join(stem, "__init__.py"), f"{stem}.py") if _is_digested(name) else ()
    return next((_SourceFile(name, path, import_root) for path in candidates if os.path.isfile(path)), None)


@cache
def _digest_definition(part: object) -> str:
    try:
        return summarize_source(textwrap.dedent(inspect.getsource(part)).encode()).digest  # type: ignore[arg-type]
    except OSError, TypeError:
        return secrets.token_hex()  # Code without a source must never compare as unchanged.


def _digest_import_closure(roots: Iterable[_SourceFile], *, includes_built_in: bool) -> dict[_SourceFile, str]:
    """Return the digest of each of `roots` and of every file that they import, directly or not. Nothing is executed."""
    digests: dict[_SourceFile, str] = {}
    files = set(roots)
    while files:
        _update_snapshots(files)
        digests |= {file: _snapshots[file].digest for file in files}
        imported_files = {imported for file in files for imported in _snapshots[file].imported_files}
        files = {file for file in imported_files - digests.keys() if includes_built_in or not file.is_built_in}
    # A script can also be imported under its own name.
    return dict({file.path: (file, digest) for file, digest in digests.items()}.values())


def _update_snapshots(files: Iterable[_SourceFile]) -> None:
    """Update the snapshots of `files`, except for files that were already read since their module was imported.

    This process runs the imported code even after its file is edited.
    """
    identities = {file: _get_module_identity(file.name) for file in files}
    sources = {
        file: Path(file.path).read_bytes()
        for file, identity in identities.items()
        if not (identity and file in _snapshots and _is_same_import(identity, _snapshots[file].module_identity))
    }
    keys = {file: compute_content_digest(_CACHE_KEY_PREFIX + source) for file, source in sources.items()}
    # An unchanged built-in file imports the same files. A user's file may now resolve a previously missing import.
    for file in [file for file in keys if file.is_built_in and file in _snapshots]:
        if _snapshots[file].cache_key == keys[file]:
            _snapshots[file] = _snapshots[file]._replace(module_identity=identities[file])
            del keys[file]
    entries = get_entries(list(keys.values()))
    new_entries = {
        key: json.dumps(summarize_source(sources[file])).encode() for file, key in keys.items() if key not in entries
    }
    put_entries(new_entries)
    entries |= new_entries
    for file, key in keys.items():
        summary = SourceSummary(*json.loads(entries[key]))
        _snapshots[file] = _Snapshot(key, summary.digest, frozenset(_resolve_imports(file, summary)), identities[file])


def _get_module_identity(name: str) -> tuple[object, object] | None:
    module = sys.modules.get(name)
    return (module, module.__spec__) if module else None  # `importlib.reload` replaces only the spec.


def _is_same_import(first: tuple[object, object], second: tuple[object, object] | None) -> bool:
    return second is not None and first[0] is second[0] and first[1] is second[1]


def _resolve_imports(file: _SourceFile, summary: SourceSummary) -> Iterator[_SourceFile]:
    """Yield the files that `file` imports, of this package or under its import root, but of no other library."""
    package = Path(file.path).relative_to(file.import_root).parts[:-1]
    is_installed = file.is_built_in or os.path.basename(file.import_root) in _INSTALL_DIRECTORY_NAMES
    module_names = set()
    for name in summary.imports:
        level = len(name) - len(name.lstrip("."))
        parts = (*(package[: len(package) + 1 - level] if level else ()), *name[level:].split("."))
        if not is_installed or parts[:1] in (package[:1], (_PACKAGE_NAME,)):
            module_names |= {".".join(parts[:length]) for length in range(1, len(parts) + 1)}
    for name in module_names:
        if found := _find_source_file(name, file.import_root if _is_user_module(name) else _PACKAGE_IMPORT_ROOT):
            yield found
