"""One change to an output folder, which loses no file of the user's and leaves nothing of another library."""

from collections.abc import Mapping

from tinykiln.flows.folder.chain_files import kept_files
from tinykiln.flows.folder.holdings import VERDICT, Holdings, verdict_file
from tinykiln.output.writing import backup_note, spare_name
from tinykiln.targets.packages.layouts import PACKAGES, is_starter
from tinykiln.targets.packages.manifest import Manifest, as_written, sha256
from tinykiln.targets.packages.stand_in import stand_in_path


class Change:
    """It concerns the library called `name`, whose SHA-256 is `digest`."""

    def __init__(self, held: Holdings, name: str, digest: str) -> None:
        self.files: dict[str, bytes] = {}
        self.obsolete: list[str] = []
        self._notes: list[str] = []
        self._stale: list[str] = []
        self._held, self._name, self._digest = held, name, digest
        self._last = held.manifests.get(name)
        self._others = {key: each for key, each in held.manifests.items() if key != name}

    @property
    def notes(self) -> list[str]:
        """What becomes of the files that were there."""
        return self._notes + [f"removed the earlier build's {', '.join(self._stale)}"] * bool(self._stale)

    def add_library(
        self, manifest: Manifest, files: Mapping[str, bytes], firmware: Mapping[str, bytes]
    ) -> None:
        held, kept = self._held, dict[str, bytes]()
        present = {self._digest, *(each.library_sha256 for each in self._others.values())}
        for file, digest in held.firmware.items():
            if firmware or digest not in present:
                self._remove(file, firmware)
            elif digest == self._digest:
                kept[file] = held.read(file) or b""
        hashes = {file: sha256(data) for file, data in (firmware or kept).items()}
        written = manifest.model_copy(update={"firmware": dict(sorted(hashes.items()))}).to_bytes()
        for path, data in {**files, f"{self._name}.json": written, **firmware}.items():
            self._put(path, data)
        code = (f"lib{self._name}.a", f"{self._name}.c", stand_in_path(self._name))
        chain = kept_files(self._last).values() if self._last else ()
        for path in sorted(self._last.files.keys() - manifest.files.keys() if self._last else ()):
            if (path in (*code, *chain) or path.split("/")[0] in PACKAGES) and self._is_its_alone(path):
                self.obsolete.append(path)

    def set_last_aside(self, source: str | None) -> None:
        """After a failed verdict, an earlier library must not pass for the one that failed.

        `source` is the model that was given, if it lies in the folder.
        """
        held, last = self._held, self._last
        if last is None or last.library_sha256 == self._digest:
            return
        spare = spare_name(held.folder, self._name)
        models = (model.file for model in (last.model, last.quantized) if model)
        images = (file for file, digest in held.firmware.items() if digest == last.library_sha256)
        for path in (*last.files, *models, *images, f"{self._name}.json"):
            if (data := held.read(path)) is not None:
                self.files[f"{spare}/{path}"] = data
                self.obsolete += [path] * (path != source and self._is_its_alone(path))
        if verdict := self._verdict_of(last.library_sha256):
            self.files[f"{spare}/{VERDICT}"] = verdict
        self._notes.append(
            f"the folder's earlier library was moved to {spare}, since this verdict does not apply to it"
        )

    def settle_verdicts(self, verdict: bytes | None) -> None:
        """verdict.json is the latest. Where libraries share the folder, each also has its own."""
        held, own = self._held, verdict_file(self._name)
        wanted = {VERDICT: verdict} if verdict else {}
        if self._others or own in held.verdicts:
            wanted |= {own: found} if (found := verdict or self._verdict_of(self._digest)) else {}
        for name, other in self._others.items():
            if verdict_file(name) not in held.verdicts and (found := self._verdict_of(other.library_sha256)):
                wanted[verdict_file(name)] = found
        present = {self._digest, *(each.library_sha256 for each in self._others.values())}
        for file in (VERDICT, own):
            if file in held.verdicts and held.verdicts[file] not in present:
                self._remove(file, wanted)
        for file, data in wanted.items():
            self._put(file, data)

    def _verdict_of(self, digest: str) -> bytes | None:
        files = (file for file, about in self._held.verdicts.items() if about == digest)
        return next(map(self._held.read, files), None)

    def _is_its_alone(self, path: str) -> bool:
        shared = any(
            path in (*each.files, each.model.file, each.quantized and each.quantized.file)
            for each in self._others.values()
        )
        return not shared and self._held.is_ours(path)

    def _remove(self, file: str, renewed: Mapping[str, bytes]) -> None:
        if file not in renewed:
            self.obsolete.append(file)
            self._stale.append(file)

    def _put(self, path: str, data: bytes) -> None:
        """An edited starter file stays. Any other must match the library, so the user's is renamed."""
        old = self._held.read(path)
        if old is not None and as_written(old, sha256(data)) is None and not self._held.is_ours(path):
            if is_starter(path):
                self._notes.append(f"left your own {path} as it is")
                return
            spare = spare_name(self._held.folder, path)
            self.files[spare] = old
            self._notes.append(backup_note(path, spare))
        self.files[path] = data
