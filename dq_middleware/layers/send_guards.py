"""Lists the guards that act at send. Any message may have their marks, whichever layers its actor has now."""

from ..core.send_guard import SendGuard
from .debounce import Debounce
from .deduplicate import Deduplicate
from .latest import Latest

SEND_GUARDS: tuple[type[SendGuard], ...] = (Deduplicate, Debounce, Latest)
#: A message that has one of these options owns a key.
KEY_OPTIONS = frozenset(each._key_option for each in SEND_GUARDS if each._key_option)
