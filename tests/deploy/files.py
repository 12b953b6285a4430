import yaml

from ..support.site import ROOT


def documents(path):
    return list(yaml.safe_load_all((ROOT / path).read_text()))


def document(path):
    (only,) = documents(path)
    return only


def option(command, name):
    """The value of a flag, written with `=` or with a space."""
    words = " ".join(command).replace("=", " ").split()
    return words[words.index(name) + 1]
