"""Loading other frameworks' checkpoints as policies."""
