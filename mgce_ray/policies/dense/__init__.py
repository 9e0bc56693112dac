"""The one fast path for dense networks: their layers are read out of any framework, and evaluated without it."""
