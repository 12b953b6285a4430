"""A lock that keeps other threads from forking. Hold it while you make a new process's pipes and start that process.

A job that forks at that moment would keep the pipes open in its fork, and `Popen` would wait until the fork has ended.
"""

import os
import threading

no_forks = threading.RLock()
os.register_at_fork(before=no_forks.acquire, after_in_parent=no_forks.release, after_in_child=no_forks.release)
