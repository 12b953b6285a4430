"""The guards that Redis has taken for a job before the job has come to them."""

from collections.abc import Callable, Sequence

from ..core.rules import Settlement
from ..store.replies import Claim, Grant


class Reservation:
    """This base class has no guards."""

    #: Whether some of the guards are neither used nor given back.
    is_left = False

    def use(self, encoded_rules: list[str], is_stale: Callable[[Grant], bool]) -> Grant | None:
        """Returns the grant for these rules, if they come next in the reservation."""
        return None

    def give_back(self) -> list[Settlement]:
        """Returns the settlements that give back what the job has not used."""
        return []

    def release_later(self, settlements: Sequence[Settlement]) -> bool:
        """Has the settlements of a finished job sent with those of other jobs. Returns False if they cannot wait."""
        return False


NO_RESERVATION = Reservation()


class ClaimReservation(Reservation):
    """The guards that Redis took for a job when it woke the job. The job uses them in order, as it reaches them."""

    def __init__(self, claim: Claim) -> None:
        self.is_left = bool(claim.grant and claim.grant.taken)
        self._claim = claim
        self._used: list[str] = []

    def use(self, encoded_rules: list[str], is_stale: Callable[[Grant], bool]) -> Grant | None:
        claim, first, used = self._claim, len(self._used), self._used + encoded_rules
        # A deploy may have changed the job's rules since it began to wait.
        if not (claim.grant and claim.rules.startswith(",".join(used), 1)) or is_stale(claim.grant):
            return None
        self._used, self.is_left = used, len(used) < len(claim.grant.taken)
        return claim.grant.part(first, len(used)) if first or self.is_left else claim.grant

    def give_back(self) -> list[Settlement]:
        if not self.is_left:
            return []
        self.is_left = False
        return self._claim.unused_grant(len(self._used))
