"""The command that checks the stored data."""

from ..records.changes import Verification
from ..store.admin.verifying import verify
from .base import Commands


class VerifyCommands(Commands):
    def verify(self, *, repair: bool = False, reason: str = "") -> Verification:
        """Checks that the waiting jobs, their lines and their counts fit together.

        It works in small steps, so it is safe while workers run. Its time grows with the number of waiting jobs.

        Args:
            repair: Also mend what is wrong. Stranded jobs are put back in line, and counts are corrected.
            reason: A note for the action log, which records a repair.
        """
        if not repair:
            return verify(self._location.connection, repair=False)
        with self._logged("verify --repair", "", reason) as change:
            result = verify(self._location.connection, repair=True)
            change.result = f"{result.found:,} found, {result.left:,} left"
        return result
