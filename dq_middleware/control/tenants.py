"""Commands that find tenants, and count their jobs."""

import unicodedata
from itertools import chain

from ..core.keys import readable_key
from ..core.placement import NO_TENANT
from ..store import logs
from ..store.admin import controls, history, successes
from ..store.admin.directory import Directory
from ..store.admin.finding import count_of_tenant, waiting_tenants
from .arguments import checked_count, checked_tenant
from .base import Commands


class TenantCommands(Commands):
    def tenants(self, containing: str | int, *, limit: int = 30) -> list[str]:
        """Finds tenants by a part of their names, whatever its letter case, accents and spaces.

        It reads the name of every tenant that has a job in the waiting room, is paused, or is in the history.

        Args:
            containing: A part of the name.
            limit: The maximum number of names to return. The shortest names come first.
        """
        part, most = readable_key(checked_tenant(containing)), checked_count(limit, "limit")
        return tenants_like(self._look(), part)[:most]

    def waiting_of_tenant(self, tenant: str | int) -> int:
        """Returns how many of a tenant's jobs are in the waiting room, including delayed jobs."""
        return count_of_tenant(self._look(), checked_tenant(tenant))


def tenants_like(directory: Directory, part: str) -> list[str]:
    paused = (each.shown.tenant or "" for each in controls.read_controls(directory, controls.tenant_pause("")))
    ended = (each.fields.get("tenant") for each in history.latest_first(directory, logs.SKIPS, logs.ENDS))
    completed = (each.tenant for each in successes.latest_first(directory, actor=None, tenant=None))
    stored = {*waiting_tenants(directory), *ended, *completed} - {None, NO_TENANT}
    names, wanted = chain(map(readable_key, filter(None, stored)), paused), _folded(part)
    return sorted({name for name in names if wanted in _folded(name)}, key=lambda name: (len(name), name))


def _folded(text: str) -> str:
    if not text.isascii():
        text = "".join(each for each in unicodedata.normalize("NFKD", text) if not unicodedata.combining(each))
    return "".join(text.casefold().split())
