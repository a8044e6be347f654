"""Finding the files that a study reads and that a rule of the user's own makes."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from tokgate.config.study import Study
from tokgate.errors import TokgateError
from tokgate.flow.host import Host
from tokgate.settings.source import Source
from tokgate.text.files import expected_paths
from tokgate.text.listing import Listings


class OtherRules:
    """Only such files become inputs of tokgate's rules. The others' dates should rerun nothing."""

    def __init__(self, host: Host, study: Study) -> None:
        self._host, self._study = host, study

    def among(self, paths: Iterable[str | Path]) -> list[str]:
        """Return those of the paths that another rule makes, spelt as that rule spells them."""
        whole = [Path(path).expanduser() for path in paths] if self._host.other_rules else []
        spellings = ((str(path), os.path.relpath(path), str(path.absolute())) for path in whole)
        found = (next(filter(self._host.is_made_by_another_rule, each), None) for each in spellings)
        return [*filter(None, found)]

    def before(self, sources: Iterable[Source]) -> list[str]:
        """Return the files that have to be built before these sources are read."""
        return sorted({path for source in sources for path in self._by_source.get(source.key, ())})

    def is_generated(self, source: Source) -> bool:
        """Return whether a source has to wait for another rule."""
        return bool(self._by_source.get(source.key))

    @cached_property
    def _by_source(self) -> dict[str, set[str]]:
        found, listings = dict[str, set[str]](), Listings()
        for source, languages in self._study.text_read(self._study.datasets):
            own = found.setdefault(source.key, set())
            for path in source.after:
                own.update(made := self.among([path]))
                if not (made or Path(path).expanduser().exists()):
                    raise TokgateError(f"after: {path} does not exist, and no rule makes it")
            if self._host.other_rules and (listing := listings(source.location)).is_on_disk:
                present = [file.path for file in listing.on_disk_if_any()]
                own.update(self.among({*present, *expected_paths(source, languages)}))
        return found
