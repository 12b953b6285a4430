"""Carries out layers on Dramatiq's workers. Only `internals` touches what Dramatiq does not document."""
