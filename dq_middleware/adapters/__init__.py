"""The only code that knows what Dramatiq does not document, and how its brokers differ.

tests/test_adapters.py fails if a release of Dramatiq moves any of it.
"""
