"""The network and the method for a table, which the estimators and the commands use unless told otherwise."""

from bnnppl.defaults.choices import method, network, plain_network

__all__ = ["method", "network", "plain_network"]
