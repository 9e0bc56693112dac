"""Everything that runs work on Ray: the runtime, the actor pool and Ray Train."""
